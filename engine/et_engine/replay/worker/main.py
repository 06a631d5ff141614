"""The worker's loop: answer each request on standard input, until that is closed."""

from __future__ import annotations

import gc
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable
from typing import BinaryIO

from et_engine.replay.protocol import Probe, Refusal, decode, encode


def main() -> None:
    # Libraries print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.Queue[bytes] = queue.Queue()
    source = os.fdopen(os.dup(0), "rb")
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()

    def send(message: object) -> None:
        replies.write(encode(message))
        replies.flush()

    gc.disable()  # Until all is imported, which collections would make an eighth slower.
    try:
        import torch
    except (ImportError, OSError) as error:
        fix = (
            "Install it with `pip install torch`, or pass --python with an interpreter that has it."
        )
        while requests.get():
            send(Refusal(f"Replay needs torch, which cannot be imported ({error}).", fix))
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)  # Backward was recorded as plain ops.
    torch.set_flush_denormal(True)  # Before any thread starts, since they inherit it.
    _serve(requests, send)


def _listen(source: BinaryIO, requests: queue.Queue[bytes]) -> None:
    """Queue the requests. Their end means that the engine is gone, so stop, even inside an op."""
    for line in source:
        requests.put(line)
    os._exit(0)


def _serve(requests: queue.Queue[bytes], send: Callable[[object], None]) -> None:
    import torch

    from et_engine.replay.worker import machine, pages
    from et_engine.replay.worker.rehearsal import DeviceLost, describe
    from et_engine.replay.worker.session import replay

    machine.volunteer_for_oom_killer()
    pages.keep()
    gc.freeze()  # Or each collection would go through all that torch has imported.
    gc.enable()
    while True:
        message = decode(requests.get())
        try:
            if isinstance(message, Probe):
                probe, environment = message, machine.configure(message)
                send(environment)
            else:
                device = torch.device(environment.device)
                result = replay(message, probe, device, send)
                gc.collect()
                torch.cuda.empty_cache()  # An idle worker must not sit on the GPU's memory.
                pages.trim()
                send(result)
        except machine.Unavailable as error:
            send(Refusal(*error.args))
        except DeviceLost as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(1)
        except Exception as error:
            send(Refusal(f"The replay failed: {describe(error)}"))
