"""The first pass: run each op once, check what it returns, and settle where its inputs come from.

An op that cannot run does not stop the rest: whatever reads its outputs gets made-up ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from et_engine.replay.protocol import (
    Call,
    Indices,
    Outcome,
    Plan,
    Tensor,
    WorkerProgress,
    flatten,
    tensors_in,
)
from et_engine.replay.worker import collectives
from et_engine.replay.worker.binding import Bound, bind
from et_engine.replay.worker.inputs import Inputs, Ref, geometry
from et_engine.replay.worker.policy import Refused
from et_engine.replay.worker.program import Instruction, Program, refs_in, resolve
from et_engine.replay.worker.substitutes import SUBSTITUTES
from et_engine.replay.worker.versions import adapted

_UNINITIALISED = ("aten::empty", "aten::new_empty")


class DeviceLost(BaseException):
    """An op left the GPU unusable, as a failed assertion in a kernel does."""


@dataclass
class _Attempt:
    substitute: bool
    fresh: bool
    recorded_types: bool = False


class Rehearsal:
    def __init__(
        self,
        plan: Plan,
        device: torch.device,
        dtype: str | None = None,
        groups: collectives.Groups | None = None,
    ) -> None:
        self.calls = plan.calls
        self.device = device
        self.dtype = dtype
        self.groups = groups or {}
        self.inputs = Inputs(plan.buffers, device)
        self.slots = self.inputs.slots
        self.outcomes: list[Outcome] = []
        self._steps: list[Instruction] = []
        self._unwritten: set[int] = set()  # Buffers that were allocated and hold nothing yet.
        self._in_flight: dict[int, list[Instruction]] = defaultdict(list)  # Collectives, by buffer.
        self._outbox = collectives.Outbox()
        self._receiving: set[int] = set()  # The buffers of the receives that it holds.

    def run(self, report: Callable[[WorkerProgress], None]) -> Program:
        last_reader = {t.slot: at for at, c in enumerate(self.calls) for t in tensors_in(c.args)}
        for at, call in enumerate(self.calls):
            if not call.will_run:
                self.outcomes.append(Outcome(call.status, call.reason))
            else:
                report(WorkerProgress("Checking ops", at, len(self.calls), call=at))
                self.outcomes.append(self._rehearse(at, call))
            for tensor in tensors_in([call.args, call.outputs]):
                if tensor.slot is not None and last_reader.get(tensor.slot, at) <= at:
                    self.slots.pop(tensor.slot, None)
        program = Program(self._steps, self.inputs)
        program.finish()
        self._plan_releases()
        return program

    def _rehearse(self, at: int, call: Call) -> Outcome:
        try:
            if call.collective is not None:
                run = self._message if call.collective.is_message else self._collective
                return run(at, call)
            call = adapted(call)
            return self._op(at, call, bind(call, self.device, self.dtype))
        except Refused as refusal:
            return Outcome("skipped", str(refusal))
        except Exception as error:
            self._check_device(error)
            return Outcome("failed", describe(error))

    def _op(self, at: int, call: Call, bound: Bound) -> Outcome:
        forms = [] if bound.missing else [False]
        forms += [True] if call.name in SUBSTITUTES else []
        errors: list[str] = []
        # A live input can differ from the recorded one in layout or contents, so there is a
        # second try on inputs that are made to the recording.
        attempts = [_Attempt(form, fresh) for fresh in (False, True) for form in forms]
        attempts += [_Attempt(form, True, True) for form in forms if self.dtype]
        for attempt in attempts:
            if attempt.recorded_types:  # The op lacks the type asked for, or needs a mix.
                call = replace(call, args=_as_recorded(call.args))
                bound = bind(call, self.device, None)
            try:
                outcome = self._attempt(at, call, bound, attempt)
            except Exception as error:
                self._check_device(error)
                errors.append(describe(error))
                if "memory" in errors[-1] and "alloc" in errors[-1]:
                    break
                continue
            notes = [outcome.reason] if outcome.reason else []
            if attempt.substitute:
                outcome.status = "substituted"
                notes.append(f"ran as {SUBSTITUTES[call.name][1]}")
            if attempt.recorded_types:
                outcome.status = "substituted"
                notes.append(f"ran in its recorded types, as it fails in {self.dtype}")
            elif attempt.fresh:
                notes.append("ran on inputs of its own")
            if bound.guessed:
                notes.append(f"approximate: `{'`, `'.join(bound.guessed)}` not recorded")
            outcome.reason = "; ".join(notes)
            return outcome
        if bound.missing:
            raise Refused(f"the trace does not hold its `{'`, `'.join(bound.missing)}`")
        return Outcome("failed", errors[min(len(forms), len(errors)) - 1])

    def _attempt(self, at: int, call: Call, bound: Bound, attempt: _Attempt) -> Outcome:
        schema = bound.op._schema
        reshapes = torch.Tag.inplace_view in bound.op.tags
        only_aliases = any(value.alias_info is not None for value in schema.returns)
        values = {}
        for name, value in bound.values.items():
            written = name in bound.written
            reads = not written and (bool(bound.written) or not only_aliases)
            values[name] = self._refs(value, attempt.fresh, reads, written, reshapes)
            if written and not reshapes:
                for ref in refs_in(values[name]):
                    self.inputs.will_write(self.slots[ref.slot])
        if attempt.substitute:
            step = Instruction(at, SUBSTITUTES[call.name][0], list(values.values()), list(values))
        else:
            names = [a.name for a in schema.arguments if a.kwarg_only and a.name in values]
            step = Instruction(at, bound.op, list(values.values()), names)
        results = flatten(self._execute(step, call))
        for name in () if reshapes else bound.written:
            self._unwritten -= {tensor.buffer for tensor in tensors_in(bound.values[name])}
        outcome = self._accept(step, call, results, lenient=attempt.substitute)
        if call.name.startswith(_UNINITIALISED):
            self._unwritten |= {tensor.buffer for tensor in tensors_in(call.outputs)}
        elif bound.written or not only_aliases:
            outcome.finite = reshapes or all(map(_is_finite, results))
        return outcome

    def _collective(self, at: int, call: Call) -> Outcome:
        assert call.collective is not None
        parts = self._refs(call.args, fresh=False, reads=False, written=True, reshapes=False)
        for ref in refs_in(parts):
            self.inputs.will_write(self.slots[ref.slot])
        options = {**call.collective.options, "group": self.groups[tuple(call.collective.members)]}
        args = [call.collective.function, *parts, *options.values()]
        step = Instruction(at, collectives.start, args, list(options), works=[])
        step.works = self._execute(step, call)
        step.finish()
        self._steps.append(step)
        for tensor in tensors_in(call.args):
            if call.status == "ran":  # A smaller group fills only part of its output.
                self._unwritten.discard(tensor.buffer)
            self._in_flight[tensor.buffer].append(step)
        return Outcome(call.status, call.reason)

    def _message(self, at: int, call: Call) -> Outcome:
        """Later ops wait for a receive. None waits for a send, which leaves its tensor as it is."""
        message = call.collective
        assert message is not None
        (tensors,) = self._refs(call.args, fresh=False, reads=False, written=True, reshapes=False)
        if message.function == "irecv":
            for ref in refs_in(tensors):
                self.inputs.will_write(self.slots[ref.slot])
            self._receiving |= {tensor.buffer for tensor in tensors_in(call.args)}
        (peer,) = message.options.values()
        hold = message.batched or (message.deferred and self.device.type == "cuda")
        args = [message.function, tensors, peer, hold]
        step = Instruction(at, self._outbox.post, args, ["peer", "hold"], works=[])
        step.works = self._execute(step, call)
        self._steps.append(step)
        if not hold:
            for buffer in self._receiving:
                self._in_flight[buffer].append(step)
            self._unwritten -= self._receiving
            self._receiving = set()
        return Outcome(call.status, call.reason)

    def _execute(self, step: Instruction, call: Call) -> Any:
        touched = {tensor.buffer for tensor in tensors_in(call.args)} & self._in_flight.keys()
        step.waits = [pending for buffer in touched for pending in self._in_flight[buffer]]
        args, keywords = step.arguments(self.slots)
        result = step.callee(*args, **keywords)
        if self.device.type == "cuda" and step.works is None:
            torch.cuda.current_stream().synchronize()  # So that a fault is blamed on this op.
        for buffer in touched:
            del self._in_flight[buffer]
        return result

    def _accept(self, step: Instruction, call: Call, results: list[Any], lenient: bool) -> Outcome:
        """Check the outputs against the recording, and keep those that can feed later ops."""
        outcome = Outcome("ran")
        for position, recorded in enumerate(call.outputs):
            result = results[position] if position < len(results) else None
            if recorded is None or (result is None and lenient):
                continue
            shape = list(result.shape) if isinstance(result, torch.Tensor) else None
            if result is None or shape != recorded.shape:
                outcome.shapes_match = False
                outcome.reason = f"returned shape {shape}, where {recorded.shape} was recorded"
                continue
            outcome.shapes_match = outcome.shapes_match is not False
            if recorded.slot is not None and result.dtype == getattr(torch, recorded.dtype):
                self.slots[recorded.slot] = result
                step.keep.append((position, recorded.slot))
        self._steps.append(step)
        return outcome

    def _refs(self, value: Any, fresh: bool, reads: bool, written: bool, reshapes: bool) -> Any:
        """`value`, with a `Ref` in place of each tensor."""
        if isinstance(value, list):
            return [self._refs(item, fresh, reads, written, reshapes) for item in value]
        if not isinstance(value, Tensor):
            return value
        reshaped = written and (reshapes or 0 in value.shape)
        if not fresh:
            ref = None if reads and value.buffer in self._unwritten else self._produced(value)
            ref = ref or self.inputs.shared(value, reshaped=reshaped)
            if value.indices is None or _is_valid(resolve(ref, self.slots), value.indices):
                return ref
        return self.inputs.fresh(value, reshaped=reshaped)

    def _produced(self, tensor: Tensor) -> Ref | None:
        """The earlier output that feeds this input, if it exists and fits."""
        if tensor.slot is None or tensor.slot not in self.slots:
            return None
        live = self.slots[tensor.slot]
        if not tensor.restride:
            return Ref(tensor.slot) if list(live.shape) == tensor.shape else None
        fits = live.untyped_storage().nbytes() >= tensor.extent * live.element_size()
        return Ref(tensor.slot, geometry(tensor)) if fits else None

    def _check_device(self, error: Exception) -> None:
        if self.device.type == "cuda":
            try:
                torch.cuda.current_stream().synchronize()
            except RuntimeError:
                raise DeviceLost(describe(error)) from error

    def _plan_releases(self) -> None:
        read: set[int] = set()
        for step in reversed(self._steps):
            step.keep = [(position, slot) for position, slot in step.keep if slot in read]
            slots = {ref.slot for ref in refs_in(step.args)}
            step.release = sorted(slot for slot in slots - read if slot >= 0)
            read |= slots
        self.inputs.drop_unused(read)


def describe(error: BaseException) -> str:
    """The first sentence or so of an error. Torch's run to pages."""
    lines: Iterator[str] = (line.strip() for line in str(error).splitlines() if line.strip())
    return next(lines, type(error).__name__).split(" This could be because")[0][:300]


def _as_recorded(value: Any) -> Any:
    if isinstance(value, Tensor):
        return replace(value, dtype=value.recorded_dtype or value.dtype)
    return [_as_recorded(item) for item in value] if isinstance(value, list) else value


def _is_valid(tensor: torch.Tensor, valid: Indices) -> bool:
    """Checked beforehand, since a bad index can crash a CPU op and always ruins a GPU's context."""
    if tensor.numel() == 0:
        return True
    if valid.offsets and (tensor.dim() != 1 or tensor[0] != 0 or (tensor.diff() < 0).any()):
        return False
    return valid.low <= int(tensor.min()) and int(tensor.max()) < valid.high


def _is_finite(result: Any) -> bool:
    checkable = isinstance(result, torch.Tensor) and result.layout == torch.strided
    if not checkable or not result.is_floating_point() or result.itemsize == 1:
        return True
    return result.numel() == 0 or all(end.isfinite() for end in result.aminmax())
