"""Who calls a name, and what it calls."""
