"""One path through all the ranks of a job.

`meetings` says who waited for whom, from the ranks' digests alone, and `window` where the job's
step lies. `path` walks from rank to rank, and opens only those that it comes to. For slack and
`what_if`, `rank_graph` gives each rank's graph with ports at its collectives, `reduced` keeps only
what lies between those, and `joining` makes one graph of them. `pace` compares a rank with others.
"""
