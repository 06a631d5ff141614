"""The terminal, the shell, tasks, keys and widgets. Nothing here knows of traces."""
