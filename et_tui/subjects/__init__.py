"""One folder for each subject, with its text, its pane and its command.

They are found by their file names: `pane.py` defines `feature`, and `command.py` or
`NAME_command.py` defines `command`. A subject's `__init__` imports nothing, so that its command
does not load its pane.
"""
