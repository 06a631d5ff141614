"""What et-tui must say of each program. A claim returns what it saw, or raises `Mismatch`."""

from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any, NamedTuple

from checks import known


class Mismatch(Exception):
    pass


class Evidence(NamedTuple):
    ask: Callable[..., Any]
    """Runs a command on the recording, with these flags, and returns its JSON."""
    measured: known.Measured


Claim = Callable[[Evidence], str]


def require(holds: object, seen: str) -> str:
    if not holds:
        raise Mismatch(seen)
    return seen


def recording(evidence: Evidence) -> str:
    summary = evidence.ask("summary")
    steps = tuple(step["step"] for step in summary["steps"])
    kernels, warnings = summary["counts"]["kernels"], summary["warnings"]
    is_sound = summary["kind"] == "linked" and steps == known.TIMED and not warnings
    seen = f"{summary['kind']}, steps {steps}, {kernels} kernels, warnings {warnings}"
    return require(is_sound and bool(kernels) == evidence.measured.on_gpu, seen)


def step_time(evidence: Evidence) -> str:
    steps = [step for step in evidence.ask("summary")["steps"] if step["step"] in known.CLOCKED]
    ours, theirs = mean(step["period_ns"] for step in steps), evidence.measured.step_ns
    seen = f"{ours / 1e6:.1f} ms, and {theirs / 1e6:.1f} ms by the program's clock"
    return require(abs(ours - theirs) <= 0.1 * theirs, seen)


def verdict(expected: str, evidence: Evidence) -> str:
    bound = evidence.ask("findings", "--step", known.STEP)["verdict"]["bound"]
    return require(bound == expected, f"{bound}, and it was built to be {expected}")


def item_is_a_sync(evidence: Evidence) -> str:
    """On a CPU there is nothing to wait for."""
    if not evidence.measured.on_gpu:
        return no_sync(evidence)
    titles = [row["title"] for row in _findings(evidence, "blocking_sync")]
    return require(any("aten::item" in title for title in titles), _listed(titles))


def no_sync(evidence: Evidence) -> str:
    titles = [row["title"] for row in _findings(evidence, "blocking_sync")]
    return require(not titles, _listed(titles))


def loader(evidence: Evidence) -> str:
    ours = sum(row["cost_ns"] for row in _findings(evidence, "data_loader"))
    theirs = evidence.measured.loader_ns
    seen = f"{ours / 1e6:.1f} ms, and it slept {theirs / 1e6:.1f} ms"
    return require(abs(ours - theirs) <= 0.1 * theirs, seen)


def compiled_once(evidence: Evidence) -> str:
    regions = len(_nodes(evidence, "Torch-Compiled Region*"))
    again = _findings(evidence, "compilation", "recompilation", "graph_break")
    seen = f"{regions} compiled region in a step, {len(again)} findings on compiling"
    return require(regions == 1 and not again, seen)


def graph_launch(evidence: Evidence) -> str:
    """A forward and a backward pass have at least one kernel a layer each."""
    launches = _nodes(evidence, "*GraphLaunch*")
    require(len(launches) == 1, f"{len(launches)} graph launches in a step")
    rows = evidence.ask("hotspots", "--by", "kernel", "--node", launches[0]["id"], "--top", 0)
    kernels = sum(row["calls"] for row in rows["rows"])
    return require(kernels >= 2 * known.LAYERS, f"one launch in a step, of {kernels} kernels")


def peak(evidence: Evidence) -> str:
    """The CUDA allocator may round a block up by 2 MiB."""
    found, measured = evidence.ask("memory", "--step", known.STEP), evidence.measured
    rise = found["peak_bytes"] - found["start_bytes"]
    seen = f"{rise:,} bytes over the step's start, for a block of {measured.spike_bytes:,}"
    require(0 <= rise - measured.spike_bytes <= 2 * known.MIB, seen)
    if measured.peak_bytes is None:
        return seen
    seen += f"; {found['peak_bytes']:,} in all, and {measured.peak_bytes:,} by torch"
    return require(found["peak_bytes"] == measured.peak_bytes, seen)


def leak(evidence: Evidence) -> str:
    growth = evidence.ask("memory")["growth_bytes"] or 0
    seen = f"{growth:,} bytes a step, and it keeps {known.LEAK_BYTES:,}"
    return require(0 <= growth - known.LEAK_BYTES <= known.MIB, seen)


def replay(evidence: Evidence) -> str:
    """A CPU is shared, and its time depends on page faults, so it gets more room."""
    run, on_gpu = evidence.ask("replay", "--step", known.STEP), evidence.measured.on_gpu
    ops, device, ratio = run["ops"], run["environment"]["device"], run["ratio"] or 0
    layers = sum(row["name"] == "aten::linear" and row["status"] == "ran" for row in run["rows"])
    seen = f"{ops['ran']} of {ops['selected']} ops and {layers} layers ran on {device}"
    seen += f", {ops['shape_mismatches']} with other shapes, in {ratio:.2f} of the recorded time"
    require(ops["ran"] == ops["selected"] and not ops["shape_mismatches"], seen)
    require(layers == known.LAYERS and device.startswith("cuda") == on_gpu, seen)
    require(run["comparable"], f"{seen}, which it calls not comparable")
    factor = 1.25 if on_gpu else 3
    return require(1 / factor <= ratio <= factor, seen)


def partial_replay(evidence: Evidence) -> str:
    """Compiled code and graphs are not replayed whole, and the run must say so."""
    run = evidence.ask("replay", "--step", known.STEP)
    ops, notes = run["ops"], [note for note in run["notes"] if "graph" in note]
    seen = f"{ops['ran']} ops ran, {ops['failed']} failed, {len(notes)} note on graphs"
    return require(ops["ran"] and not ops["failed"] and notes, seen)


def _findings(evidence: Evidence, *rules: str) -> list[Any]:
    rows = evidence.ask("findings", "--step", known.STEP)["rows"]
    return [row for row in rows if row["rule"] in rules]


def _nodes(evidence: Evidence, glob: str) -> list[Any]:
    rows = evidence.ask("tree", "--step", known.STEP, "--match", glob)["rows"]
    return [row for row in rows if row["kind"] != "marker"]


def _listed(titles: list[str]) -> str:
    return "; ".join(titles) or "no blocking sync"


_ALWAYS: dict[str, Claim] = {"recording": recording, "step time": step_time}
_BUSY = _ALWAYS | {"verdict": partial(verdict, "compute-bound")}
_AHEAD = _BUSY | {"syncs": no_sync, "replay": partial_replay}
CLAIMS: dict[str, dict[str, Claim]] = {
    "plain": _BUSY | {"syncs": item_is_a_sync, "peak": peak, "leak": leak, "replay": replay},
    "starved": _ALWAYS | {"verdict": partial(verdict, "input-bound"), "loader": loader},
    "graph": _AHEAD | {"graph": graph_launch},
    "compiled": _AHEAD | {"compiling": compiled_once},
}
"""By kind of program. The slowest to start comes last."""
