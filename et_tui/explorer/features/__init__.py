"""The keys, details and tabs that belong to no one subject."""
