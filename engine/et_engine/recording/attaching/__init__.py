"""Ask a running job for some steps. Unlike the rest of `recording`, this runs in et-tui."""
