"""What costs most: rankings by name, stacks, and callers."""
