"""What changed between two runs, steps or ranks."""
