"""The names that PyTorch gives to what a collective does on the host, in every format."""

ON_HOST = ("gloo:", "mpi:")
"""How the name of a span begins during which the host itself moves the data."""
TRANSFERS = ("gloo:send", "gloo:recv", "mpi:send", "mpi:recv")
"""How the name of a span begins that stays open on the calling thread until `wait()`."""
ON_DEVICE = ("nccl:", "rccl:", "xccl:")
"""How the name of a span begins that only launches a collective's kernel."""
PARAMS = "record_param_comms"
"""The op that states a collective's group and sizes."""
