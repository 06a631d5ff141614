"""Checks of et-tui against programs whose behaviour is known. See docs/gpu-check.md."""
