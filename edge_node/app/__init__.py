"""The edge process: its threads, its link and its config."""
