"""Memory snapshots: what is live at any moment, the segments, and why a request failed."""
