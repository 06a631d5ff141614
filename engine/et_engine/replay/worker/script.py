"""Write a program out as a Python script that needs only torch.

No text from the trace gets into it except through `repr`. Op names come from torch's own schemas.
"""

from __future__ import annotations

import inspect
import keyword
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from et_engine.replay.protocol import Call, Outcome, Settings, flatten
from et_engine.replay.worker import collectives, contents
from et_engine.replay.worker.inputs import Ref, Storage
from et_engine.replay.worker.program import Instruction, Program

_TEMPLATE = '''\
"""{count} from a PyTorch trace, on made-up data. Written by et-tui with torch {version}.

Run it with `python SCRIPT [DEVICE]`.
"""

from __future__ import annotations

import statistics
import sys
import time

import torch
{imports}
aten = torch.ops.aten
device = torch.device(sys.argv[1] if len(sys.argv) > 1 else {device!r})
torch.manual_seed({seed})
torch.set_num_threads({threads})
torch.set_grad_enabled(False)
torch.set_flush_denormal(True)
{setup}

def storage(pattern, length, device, pinned=False):
    return fill(torch.empty(length, dtype=pattern.dtype, device=device, pin_memory=pinned), pattern)


{helpers}


{inputs}


def run():
{body}


def timed():
    for buffer, contents in written:
        buffer.copy_(contents)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    run()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


if __name__ == "__main__":
    seconds = [timed() for _ in range({warmup} + {iterations})][{warmup}:]
    print(f"median {{statistics.median(seconds) * 1e3:.3f}} ms on {{device}}"){teardown}
'''
_GROUP_OF_ONE = """\
os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
"""


def script(program: Program, calls: list[Call], outcomes: list[Outcome], settings: Settings) -> str:
    writer = _ScriptWriter(program)
    inputs = writer.inputs()
    steps = {step.call: step for step in program.steps}
    last, body = max(steps, default=None), []
    for at, (call, outcome) in enumerate(zip(calls, outcomes, strict=True)):
        if at in steps:
            body += writer.step(steps[at], returned=at == last)
        else:
            body.append(f"# {outcome.status.capitalize()}: {call.name!a}, {outcome.reason!a}")
    distributed = collectives.start_alone in writer.helpers
    imports = ["import os\nimport torch.distributed as dist\n"] if distributed else []
    imports += [f"import {module}\n" for module in settings.imports]
    setup = [_GROUP_OF_ONE] if distributed else []
    if program.inputs.device.type == "cuda":
        flags = ("cuda.matmul.allow_tf32", torch.backends.cuda.matmul.allow_tf32)
        setup.append("torch.backends.{} = {}\n".format(*flags))
        setup.append(f"torch.backends.cudnn.allow_tf32 = {torch.backends.cudnn.allow_tf32}\n")
        setup.append(f"torch.backends.cudnn.benchmark = {settings.autotune}\n")
    return _TEMPLATE.format(
        count="1 op" if len(steps) == 1 else f"{len(steps)} ops",
        version=torch.__version__,
        imports="".join(imports),
        device=program.inputs.device.type,
        seed=settings.seed,
        threads=torch.get_num_threads(),
        setup="".join(setup),
        helpers="\n\n\n".join(map(_source, writer.helpers)),
        inputs="\n".join(inputs),
        body="\n".join(f"    {line}" for line in (body if steps else [*body, "pass"])),
        warmup=settings.warmup,
        iterations=settings.iterations,
        teardown="\n    dist.destroy_process_group()" if distributed else "",
    )


class _ScriptWriter:
    """Turns inputs and steps into lines, and notes the functions that those call."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.helpers: dict[Callable[..., Any], None] = {contents.fill: None}
        self.names: dict[int, str] = {}
        self._counts: Counter[str] = Counter()

    def inputs(self) -> list[str]:
        inputs, lines = self.program.inputs, []
        for storage in inputs.storages.values():
            lines.append(f"{self._name(storage.slot, 's')} = {self._storage(storage)}")
        for ref, slot in inputs.views.items():
            lines.append(f"{self._name(slot, 'x')} = {self._value(ref)}")
        written = [self.names[s.slot] for s in inputs.storages.values() if s.pattern is not None]
        copies = f"(buffer, buffer.clone()) for buffer in [{', '.join(written)}]" if written else ""
        return [*lines, f"written = [{copies}]  # Restored before each pass."]

    def step(self, step: Instruction, returned: bool) -> list[str]:
        split = len(step.args) - len(step.keywords)
        args = [self._value(arg) for arg in step.args[:split]]
        for name, arg in zip(step.keywords, step.args[split:], strict=True):
            if name != "group":
                value = self._value(arg)
                args.append(
                    f"**{{{name!r}: {value}}}" if keyword.iskeyword(name) else f"{name}={value}"
                )
        function = step.function if step.works is None else collectives.start_alone
        text = f"{self._function(function)}({', '.join(args)})"
        if step.works is not None:
            text = f"{self._function(collectives.wait)}({text})"
        if returned:
            return [f"return {text}"]
        names = [self._name(slot, "t") for _, slot in step.keep]
        returns = getattr(getattr(step.function, "_schema", None), "returns", ())
        if not names:
            lines = [text]
        elif [str(value.type) for value in returns] == ["Tensor"]:
            lines = [f"{names[0]} = {text}"]
        else:
            picks = ", ".join(f"out[{position}]" for position, _ in step.keep)
            lines = [f"out = {self._function(flatten)}({text})", f"{', '.join(names)} = {picks}"]
        if step.release:
            lines.append(f"del {', '.join(self.names[slot] for slot in step.release)}")
        return lines

    def _storage(self, storage: Storage) -> str:
        make, args = storage.recipe
        buffer = storage.buffer
        pattern = f"{self._function(make)}({', '.join(map(self._value, args))})"
        where = '"cpu"' if buffer.place in ("host", "pinned") else "device"
        pinned = ", pinned=True" if self.program.inputs.is_pinned(buffer) else ""
        return f"storage({pattern}, {buffer.length}, {where}{pinned})"

    def _function(self, function: Any) -> str:
        if hasattr(function, "_schema"):
            name = str(function)
            return name if name.startswith("aten.") else f"torch.ops.{name}"
        self.helpers[function] = None
        return str(function.__name__)

    def _name(self, slot: int, letter: str) -> str:
        self._counts[letter] += 1
        self.names[slot] = f"{letter}{self._counts[letter]}"
        return self.names[slot]

    def _value(self, value: Any) -> str:
        if isinstance(value, Ref):
            view = "" if value.view is None else f".as_strided{value.view}"
            return self.names[value.slot] + view
        if isinstance(value, list):
            return f"[{', '.join(map(self._value, value))}]"
        if isinstance(value, torch.device):
            return "device" if value == self.program.inputs.device else 'torch.device("cpu")'
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return ascii(value)


def _source(function: Callable[..., Any]) -> str:
    """A function's text, without its decorator."""
    text = inspect.getsource(function)
    return re.sub(r"\A@.*?^(?=def )", "", text, flags=re.DOTALL | re.MULTILINE).rstrip()
