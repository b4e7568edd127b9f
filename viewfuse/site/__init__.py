"""Creating, editing, backing up and running a site."""
