"""A hung job: who waits for whom, from flight recorder dumps."""
