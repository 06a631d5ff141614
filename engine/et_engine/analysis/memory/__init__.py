"""The allocator's events: the peak, what is live, and growth."""
