"""The main screen, its core panes, and the state that all panes share."""
