"""Colours, named for what they mean.

They are the terminal's own sixteen on its own background, so they suit a light theme as well as a
dark one, survive any SSH hop, and take the fewest bytes to send.
"""

from rich.style import Style

PLAIN = Style()
DIM = Style(dim=True)
BOLD = Style(bold=True)
REVERSE = Style(reverse=True)
UNDERLINE = Style(underline=True)

ACCENT = Style(color="cyan")
TITLE = Style(color="cyan", bold=True)
CURSOR = Style(color="cyan", reverse=True)
CURSOR_AWAY = Style(bold=True)  # in a pane that does not have the keys
GOOD = Style(color="green")
WARNING = Style(color="yellow")
ERROR = Style(color="red", bold=True)

COMPUTE = Style(color="green")
COMM = Style(color="magenta")
MEMORY = Style(color="yellow")
HOST = Style(color="blue")
IDLE = DIM
CRITICAL = Style(color="red")

# Colour is never the only signal: each use of time also has a texture.
COMPUTE_FILL, COMM_FILL, MEMORY_FILL, HOST_FILL, IDLE_FILL = "█", "▒", "▓", "▄", "░"

_KINDS = {
    "process": BOLD,
    "thread": BOLD,
    "stream": BOLD,
    "step": ACCENT,
    "annotation": ACCENT,
    "module": Style(color="bright_blue"),
    "python": DIM,
    "launch": DIM,
    "sync": WARNING,
    "kernel": COMPUTE,
    "accel": COMPUTE,
    "range": COMPUTE,
    "comm": COMM,
    "memcpy": MEMORY,
    "memset": MEMORY,
    "wait": DIM,
    "marker": DIM,
    "overhead": DIM,
}


def of_kind(label: str | None) -> Style:
    """The style of a node's name, from the label of its kind."""
    return _KINDS.get(label or "", PLAIN)
