"""The look-ups that the screen makes in a rank, and bookmarks."""
