"""SQL over the tables of a job, on Polars."""
