"""The verdict and the findings."""
