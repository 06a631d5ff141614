"""Join Execution Traces to the Kineto traces of the same process."""
