"""Threads and streams."""
