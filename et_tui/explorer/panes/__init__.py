"""The parts of the main screen, and the bases that a subject's pane builds on."""
