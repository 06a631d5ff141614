"""What each step does and how its time divides. docs/steps.md describes it.

`training` finds when the host is in each part of training, `parts` divides the steps' periods by
that, `flops` counts the model's work, `holdups` finds the compiler's and the profiler's time,
`table` makes the rows, and `phases` adds them up.
"""
