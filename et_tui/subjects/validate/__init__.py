"""Whether a job's files are sound."""
