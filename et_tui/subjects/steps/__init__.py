"""What each step does, and how its time divides."""
