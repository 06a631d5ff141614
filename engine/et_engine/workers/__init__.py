"""Run functions in other processes: a pool on this machine, or a Dask cluster."""
