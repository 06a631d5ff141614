"""The critical path, its slack and what-if."""
