"""How a kernel was launched and compiled."""
