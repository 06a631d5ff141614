"""Things to draw with. They know nothing of traces."""
