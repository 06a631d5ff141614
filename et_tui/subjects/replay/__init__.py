"""Running ops again, and the stored runs."""
