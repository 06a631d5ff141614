"""From a node to its line of code."""
