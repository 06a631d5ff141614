"""What torch.compile did: its frames, their compilations and graph breaks, and generated code."""
