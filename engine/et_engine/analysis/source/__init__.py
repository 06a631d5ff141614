"""From a node to its module, its line of code and its forward op."""
