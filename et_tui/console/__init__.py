"""What all commands share: their flags, their output and the progress bar."""
