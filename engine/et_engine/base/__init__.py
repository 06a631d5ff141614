"""What every layer uses: errors, problems, progress, files, units and words."""
