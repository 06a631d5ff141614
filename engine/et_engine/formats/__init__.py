"""From bytes to the common tables, with one package for each format."""
