"""`viewfuse review`: the most unusual moments of a recording, with no model or labels."""
