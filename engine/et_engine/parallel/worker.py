"""A process that answers the calls on its standard input, and ends when that does."""

import atexit
import gc
import os
import pickle
import signal
import sys

from et_engine.processes import keep_pages


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that scratch files are removed.
    gc.set_threshold(200_000)  # Imports alone would set off hundreds of collections.
    atexit.register(gc.freeze)  # The caller waits for us to leave.
    keep_pages()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray print must not be taken for an answer.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            answer = True, function(*args, **kwargs)
        except Exception as error:
            answer = False, error
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
