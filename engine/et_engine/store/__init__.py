"""The index file, and the cache that holds indexes and costly results."""
