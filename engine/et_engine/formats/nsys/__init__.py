"""Nsight Systems reports, through their SQLite export."""
