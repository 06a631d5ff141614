"""The first look at a job."""
