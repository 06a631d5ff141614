"""From flat columns to the `nodes` table, for every format.

`by_time` and `by_parent` each give an `ArrangedTree`, and `finish` derives the rest from it.
"""
