"""The verdict and the findings of a job, from the path through all its ranks.

`examine` runs the rules on what the path spends in each rank and merges what they find,
`straggler` adds the rank that the others wait for, and `graphs` gives the job's graph for gains.
"""
