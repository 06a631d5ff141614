"""The steps that a rehearsal settled on, in the form that runs with the least work per op."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from et_engine.replay.protocol import flatten
from et_engine.replay.worker import collectives
from et_engine.replay.worker.inputs import Inputs, Ref

Slots = dict[int, Any]


@dataclass
class Instruction:
    """One call of `function`. Its last arguments are passed by the names in `keywords`."""

    call: int
    function: Callable[..., Any]
    args: list[Any]
    keywords: list[str]
    keep: list[tuple[int, int]] = field(default_factory=list)
    """Which of its flattened outputs go to which slots."""
    release: list[int] = field(default_factory=list)
    """The slots that nothing after it reads."""
    waits: list[Instruction] = field(default_factory=list)
    """Collectives that must end before it starts, because it touches their tensors."""
    works: list[Any] | None = None
    """Of a collective: what is in flight. None for any other step."""

    def __post_init__(self) -> None:
        self._tensors = [(at, arg) for at, arg in enumerate(self.args) if any(refs_in(arg))]
        self._positional = len(self.args) - len(self.keywords)
        # An OpOverload only forwards to this, at the price of a Python call.
        self.callee = getattr(self.function, "_op", self.function)

    def arguments(self, slots: Slots) -> tuple[list[Any], dict[str, Any]]:
        for collective in self.waits:
            collective.finish()
        args = self.args.copy()
        for at, arg in self._tensors:
            args[at] = resolve(arg, slots)
        if not self.keywords:
            return args, {}
        split = self._positional
        return args[:split], dict(zip(self.keywords, args[split:], strict=True))

    def store(self, result: Any, slots: Slots) -> None:
        if self.works is not None:
            self.works = result
        elif self.keep:
            outputs = flatten(result)
            for position, slot in self.keep:
                slots[slot] = outputs[position]
        for slot in self.release:
            del slots[slot]

    def finish(self) -> None:
        """Wait for the collective that this step started, if there is one."""
        if self.works:
            works, self.works = self.works, []
            collectives.wait(works)

    @property
    def blocks(self) -> bool:
        """Whether it is a collective that can be waited for at once without risk of deadlock."""
        return self.works is not None and self.args[0] not in ("isend", "irecv")


@dataclass
class Program:
    steps: list[Instruction]
    inputs: Inputs

    def __post_init__(self) -> None:
        self._collectives = [step for step in self.steps if step.works is not None]

    def run(self) -> None:
        """One pass, in which collectives overlap the ops that follow them."""
        slots = self.inputs.slots
        for step in self.steps:
            args, keywords = step.arguments(slots)
            step.store(step.callee(*args, **keywords), slots)
            del args, keywords  # Or they would outlive their release by one op.
        self.finish()

    def finish(self) -> None:
        for step in self._collectives:
            step.finish()


def resolve(arg: Any, slots: Slots) -> Any:
    if type(arg) is Ref:
        return slots[arg.slot] if arg.view is None else slots[arg.slot].as_strided(*arg.view)
    return [resolve(item, slots) for item in arg] if type(arg) is list else arg


def refs_in(arg: Any) -> Iterator[Ref]:
    if isinstance(arg, Ref):
        yield arg
    elif isinstance(arg, list):
        for item in arg:
            yield from refs_in(item)
