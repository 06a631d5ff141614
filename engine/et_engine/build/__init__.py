"""From flat columns to a tree, for every format: nesting, launches and steps."""
