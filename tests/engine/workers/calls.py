"""Functions for workers to run, which must be importable there."""

import os
import signal
import struct
import sys
import time
from pathlib import Path


def leave_a_mark(folder, number):
    (folder / str(number)).touch()
    time.sleep(0.2 if number == 0 else 0)
    return number * number


def polars_sum(count):
    import polars as pl

    return pl.Series(range(count)).sum(), pl.thread_pool_size()


def work_for_ever(folder):
    """Holds a scratch file, which is named after the process."""
    scratch = Path(folder, str(os.getpid()))
    try:
        scratch.touch()
        time.sleep(600)
    finally:
        scratch.unlink()


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_within_an_answer(_):
    """Begin a message to the parent, as the pool's own loop would, and never end it."""
    frame = sys._getframe()
    while "result_queue" not in frame.f_locals:
        frame = frame.f_back
    os.write(frame.f_locals["result_queue"]._writer.fileno(), struct.pack("!i", 1000))
    die(None)


def panic(text):
    import polars as pl

    raise pl.exceptions.PanicException(text)


def pool_size(_):
    from et_engine.workers.tasks import worker_count

    return worker_count()
