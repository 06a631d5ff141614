"""Notes on nodes."""
