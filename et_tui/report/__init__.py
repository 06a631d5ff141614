"""A report to send to a colleague: its content as `blocks`, written as Markdown or as HTML."""

DEFAULT_ROWS = 10
