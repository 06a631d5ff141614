"""The nodes in tree order."""
