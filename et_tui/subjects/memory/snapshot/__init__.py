"""Memory snapshots: their text, their screen, and what `memory` prints of them."""
