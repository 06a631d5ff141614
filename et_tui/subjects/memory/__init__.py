"""The peak of memory, and what is live there."""
