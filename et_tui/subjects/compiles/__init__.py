"""What torch.compile compiled, and its graph breaks."""
