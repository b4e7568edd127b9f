"""What long-running processes share: worker threads, retry delays and SQLite files."""
