"""From files to the ranks of a job, and work across those ranks."""
