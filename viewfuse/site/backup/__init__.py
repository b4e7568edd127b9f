"""A whole site as one private zip file, made while it runs, and unpacked elsewhere."""
