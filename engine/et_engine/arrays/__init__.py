"""Forests, intervals and vectors in numpy. Nothing here knows of traces."""
