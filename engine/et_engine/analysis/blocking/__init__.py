"""When a host thread is blocked on communication.

Ranks, collectives, the critical path and the verdict all take it from here. It needs no Polars.
"""
