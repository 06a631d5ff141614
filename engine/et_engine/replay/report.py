"""Put the workers' results beside the recording, and say what the numbers do and do not mean."""

import re
import secrets
import sys
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np

from et_engine.analysis.roofline.peaks import devices_used
from et_engine.base import units
from et_engine.model.nodes import named
from et_engine.model.schema import GPU_WORK, among
from et_engine.model.side_tables import are_same_calls
from et_engine.replay.plan import Draft, launched_gpu_work
from et_engine.replay.protocol import (
    MESSAGES,
    PAGE_FAULTS,
    Environment,
    Outcome,
    Recorded,
    Result,
    Settings,
    tensors_in,
)
from et_engine.replay.run import Counts, Machine, OpResult, Run
from et_engine.replay.selection import ReplaySelection, beneath
from et_engine.replay.tracing import TRACED

_BUSY = 0.1
_NOISY = 0.2
_TRIVIAL_SPREAD_NS = 100_000
_TRIVIAL_FAULTS = 256
_COMPILED_GRAPH = re.compile(r"CompiledFunction(Backward)?$|## Call CompiledFxGraph")


def assemble(
    selection: ReplaySelection,
    drafts: list[Draft],
    results: list[Result],
    settings: Settings,
    how: Recorded,
    environment: Environment,
    estimated_bytes: int,
) -> Run:
    """Make a run of each rank's result."""
    by_rank = [_ops(draft, result) for draft, result in zip(drafts, results, strict=True)]
    ops = [op for each in by_rank for op in each]
    statuses = Counter(op.status for op in ops)
    timed = [op.median_ns for op in ops if op.median_ns is not None]
    both = [op for op in ops if op.median_ns is not None and op.recorded_ns is not None]
    replayed = sum(op.median_ns or 0 for op in both)
    recorded = sum(op.recorded_ns or 0 for op in both)
    passes = zip(*(result.samples_ns for result in results), strict=True)
    samples = [max(ranks) for ranks in passes] if timed else []
    same_kind, other_device = _compare_devices(drafts[0], environment)
    unlike = other_device or _compare_tf32(how, environment)
    trace = drafts[0].share.trace
    notes = [*filter(None, [unlike]), *_page_faults(samples, results), *_noise(samples, results)]
    notes += _notes(drafts, ops, environment, same_kind)
    return Run(
        id=secrets.token_hex(4),
        created=datetime.now(UTC),
        trace=trace.label,
        identity=trace.keys.files[0].key,
        files=[file for draft in drafts for file in draft.share.files],
        paths=[str(path) for path in selection.paths],
        selection=selection.label,
        ranks=[draft.share.rank for draft in drafts],
        # JSON has no infinity, and the stored run must be readable.
        settings=replace(settings, timeout=min(settings.timeout, sys.float_info.max)),
        environment=msgspec.convert(environment, Machine, from_attributes=True),
        ops=Counts(
            selected=len(ops),
            ran=statuses["ran"] + statuses["substituted"],
            substituted=statuses["substituted"],
            skipped=statuses["skipped"],
            failed=statuses["failed"],
            shape_mismatches=sum(op.shapes_match is False for op in ops),
            shapes_checked=sum(op.shapes_match is not None for op in ops),
        ),
        samples_ns=samples,
        median_ns=_median(samples),
        spread_ns=_spread(samples),
        op_sum_ns=sum(timed) if timed else None,
        recorded_ns=recorded if both else None,
        ratio=replayed / recorded if same_kind and recorded else None,
        comparable=bool(both) and unlike is None,
        estimated_bytes=estimated_bytes,
        notes=notes,
        calls=[op for d, own in zip(drafts, by_rank, strict=True) for op in d.share.in_job(own)],
        left_out=[op for draft in drafts for op in draft.share.in_job(_left_out(draft))],
    )


def _left_out(draft: Draft) -> list[OpResult]:
    ids = np.setdiff1d(draft.ops, [call.node for call in draft.calls])
    rows = draft.share.trace.frame(ids).select("id", "rank", "name", "source_id").rows()
    return [
        OpResult(node, rank, name, "skipped", source_id=source) for node, rank, name, source in rows
    ]


def _ops(draft: Draft, result: Result) -> list[OpResult]:
    trace, rank = draft.share.trace, draft.share.rank
    frame = trace.frame([call.node for call in draft.calls])
    on_device = launched_gpu_work(trace)
    times = frame["device_total_ns" if on_device else "dur_ns"]
    ops = []
    for call, name, outcome, recorded, source_id in zip(
        draft.calls, frame["name"], result.outcomes, times, frame["source_id"], strict=True
    ):
        # On the host, a collective's span is only its launch. Of a message, only that is timed.
        is_launch = call.name in MESSAGES or (call.name.startswith("c10d::") and not on_device)
        ops.append(
            OpResult(
                *(call.node, rank, name, outcome.status, _reason(call.reason, outcome)),
                median_ns=_median(outcome.samples_ns),
                spread_ns=_spread(outcome.samples_ns),
                recorded_ns=None if is_launch else recorded,
                shapes_match=outcome.shapes_match,
                finite=outcome.finite,
                source_id=source_id,
            )
        )
    return ops


def _page_faults(samples: list[int], results: list[Result]) -> list[str]:
    """The one cost of the ops themselves that a replay cannot know, with its size here."""
    faults = max(result.faults for result in results)
    if faults < _TRIVIAL_FAULTS:
        return []
    took = max(result.faulting_ns for result in results)
    cost = units.duration(took) if took > (_median(samples) or 0) else "no longer"
    return [f"{PAGE_FAULTS}: with {faults:,} of them, a pass takes {cost}."]


def _noise(samples: list[int], results: list[Result]) -> list[str]:
    median, spread = _median(samples) or 0, _spread(samples) or 0
    if samples and (starved := max(result.starved for result in results)) > _BUSY:
        return [
            f"The machine was busy: the replay waited for a core {starved:.0%} of the time. "
            "Try later, or with fewer --threads or ranks."
        ]
    if spread > max(_NOISY * median, _TRIVIAL_SPREAD_NS):
        return [f"Passes varied by {spread / median:.0%}. Try more --warmup and --iterations."]
    return []


def _reason(known: str, outcome: Outcome) -> str:
    if outcome.status in ("skipped", "failed"):
        return outcome.reason
    return "; ".join(dict.fromkeys(filter(None, [outcome.reason, known])))


def _median(samples: list[int]) -> int | None:
    return int(np.median(samples)) if samples else None


def _spread(samples: list[int]) -> int | None:
    if len(samples) < 2:
        return None
    ordered = sorted(samples)
    return ordered[-1 - len(ordered) // 4] - ordered[len(ordered) // 4]


def _compare_devices(draft: Draft, environment: Environment) -> tuple[bool, str | None]:
    """Whether the replay measured the same kind of time, and how its device differs, if it does."""
    trace = draft.share.trace
    on_gpu = environment.device != "cpu"
    devices = devices_used(trace) if draft.on_gpu else []
    model = " or ".join(dict.fromkeys(each.name for each in devices if each.name))
    recorded = model or ("a GPU" if draft.on_gpu else "a CPU")
    here = environment.device_name if on_gpu else "the CPU"
    differs = f"Recorded on {recorded} and replayed on {here}"
    differs += ", so the times do not compare." if trace.has_times else "."
    if draft.on_gpu != on_gpu:
        return False, differs
    if on_gpu and trace.has_times and not launched_gpu_work(trace):
        return False, "The trace has no GPU times, only the host's, so the times do not compare."
    return True, differs if model and model != environment.device_name else None


def _compare_tf32(recorded: Recorded, environment: Environment) -> str | None:
    uses = {
        "matrix products": (recorded.tf32_matmul, environment.tf32_matmul),
        "convolutions": (recorded.tf32_convolution, environment.tf32_convolution),
    }
    for use, (then, now) in uses.items():
        if then is not None and then != now:
            was = "with TF32 and replayed without" if then else "without TF32 and replayed with"
            return f"The {use} were recorded {was} it, so the times do not compare."
    return None


def _notes(
    drafts: list[Draft], ops: list[OpResult], environment: Environment, same_kind: bool
) -> list[str]:
    notes = []
    trace = drafts[0].share.trace
    has_recorded = same_kind and any(op.recorded_ns is not None for op in ops)
    if has_recorded and environment.device == "cpu" and _observer_was_on(drafts[0]):
        notes.append("The recorded times are inflated: the Execution Trace observer was on.")
    if any(op.median_ns is not None and trace.has_times for op in ops) and all(
        call.overload is None for draft in drafts for call in draft.calls
    ):
        notes.append(
            "Without an Execution Trace, ops get separate inputs and outputs go unchecked."
        )
    if guessed := sum("approximate" in op.reason for op in ops):
        notes.append(f"{guessed:,} ops are approximate: not all of their arguments were recorded.")
    if environment.device == "cpu" and any(map(_uses_half, drafts)):
        notes.append("16-bit floats are very slow on many CPUs: try --dtype float32.")
    if not_finite := sum(not op.finite for op in ops):
        notes.append(f"{not_finite:,} ops gave infinities or NaNs, which can change their time.")
    if any(op.reason == TRACED for op in ops):
        notes.append("torch.compile was compiling. The ops that it only traced are skipped.")
    if graphs := sum(map(_compiled_graphs, drafts)):
        notes.append(
            f"Kernels that torch.compile generated are not in the time: only the ATen ops of its "
            f"graphs ran ({graphs:,} in the selection)."
        )
    if outside := sum(map(_gpu_work_outside_ops, drafts)):
        notes.append(
            f"{outside:,} GPU events belong to no op, as in a CUDA graph, and did not run."
        )
    communicates = any(call.collective for draft in drafts for call in draft.calls)
    if environment.device == "cpu" and drafts[0].on_gpu and communicates:
        notes.append("Collectives ran on gloo over loopback, which says nothing about NCCL.")
    return notes


def _uses_half(draft: Draft) -> bool:
    """Whether it has 16-bit floats that were meant for a GPU."""
    tensors = (tensor for call in draft.calls for tensor in tensors_in(call.args))
    return draft.on_gpu and any(tensor.dtype in ("float16", "bfloat16") for tensor in tensors)


def _observer_was_on(draft: Draft) -> bool:
    """Whether Kineto timed the very calls that the ET describes."""
    return any(are_same_calls(draft.share.trace, [call.node for call in draft.calls[:1]]))


def _compiled_graphs(draft: Draft) -> int:
    trace, ids = draft.share.trace, draft.share.ids
    graphs = ids[named(trace, ids, _COMPILED_GRAPH.match)]
    return int((~beneath(trace, trace.col.parent[graphs], graphs)).sum())


def _gpu_work_outside_ops(draft: Draft) -> int:
    trace, ids = draft.share.trace, draft.share.ids
    work = ids[among(trace.col.kind[ids], GPU_WORK)]
    owners = draft.ops
    if any(call.name in MESSAGES for call in draft.calls):  # A batch's kernel follows its ops.
        owners = np.union1d(owners, ids[named(trace, ids, lambda name: name == "nccl:coalesced")])
    return int((~beneath(trace, work, owners)).sum())
