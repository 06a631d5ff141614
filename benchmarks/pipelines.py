"""Our predictions beside StragglerAnalysis's, on its two pipeline jobs.

    python -m benchmarks.pipelines [AR] [ST]

Its tables have a row for each op of each worker. Here a worker becomes a rank, numbered stage by
stage, that launches a kernel for each op and waits for it. The time between two ops, of which the
tables say nothing, becomes an annotation named `gap`. The ranks are kept in the work folder.
"""

import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

import et_engine
from benchmarks.harness import ET_TUI, WORK, measure, print_table, public_trace

_CALL_NS = 1000
_SHORTEST_GAP_NS = 100_000
_COLLECTIVES = {
    "params-all-gather": ("allgather", "stage"),
    "grads-reduce-scatter": ("reduce_scatter", "stage"),
    "embedding-grads-all-reduce": ("allreduce", "ends"),
    "optimizer-clip-main-grad": ("allreduce", "world"),
}
"""With the group of each. The layer norms' all-reduce stays within a worker, so it is work."""
_PEER_STAGE = {"forward-send": 1, "forward-recv": -1, "backward-send": -1, "backward-recv": 1}
_COMPUTE = ("forward-compute", "backward-compute")

Event = dict[str, Any]


def table(job: str) -> pl.DataFrame:
    """With our ranks, and times in ns that lay the steps end to end."""
    ops = pl.read_parquet(public_trace(f"bytedance/trace-{job}.parquet"))
    start, length = (
        (pl.col(key).cast(pl.Float64) * 1e9).cast(pl.Int64) for key in ("start_ts", "duration")
    )
    ops = ops.filter(pl.col("optype") != "gc").select(
        "step",
        pl.col("stage", "dp_rank").cast(pl.Int64),
        name=pl.col("optype").cast(pl.String),
        start=start,
        end=start + length,
    )
    # Clipping follows its all-reduce within one op. The all-reduce is over when any rank has left.
    is_clip = pl.col("name") == "optimizer-clip-main-grad"
    clips = ops.filter(is_clip).with_columns(left=pl.min("end").over("step"))
    rests = clips.filter(pl.col("end") - pl.col("left") > _SHORTEST_GAP_NS)
    halves = (
        clips.with_columns(end="left"),
        rests.with_columns(name=pl.lit("clip"), start="left"),
    )
    ops = pl.concat([ops.filter(~is_clip), *(half.drop("left") for half in halves)])
    steps = ops.group_by("step").agg(length=pl.max("end")).sort("step")
    steps = steps.select("step", began=pl.col("length").cum_sum() - pl.col("length"))
    return ops.join(steps, "step").with_columns(
        pl.col("start", "end") + pl.col("began"),
        rank=pl.col("stage") * (pl.max("dp_rank") + 1) + pl.col("dp_rank"),
    )


class Worker:
    """Writes the events of one rank."""

    def __init__(self, rank: int, replicas: int, stages: int) -> None:
        self._rank, self._replicas, self._numbers = rank, replicas, itertools.count(1)
        stage, replica = divmod(rank, replicas)
        self._groups = {
            "stage": [*range(stage * replicas, (stage + 1) * replicas)],
            "ends": [replica, (stages - 1) * replicas + replica],
            "world": [*range(stages * replicas)],
        }

    def step(self, ops: pl.DataFrame) -> Iterator[Event]:
        """A send and a receive with the same times are one batch."""
        now = began = ops["began"][0]
        batches = ops.group_by("start", "end").agg(pl.col("name").sort()).sort("start", "end")
        for start, end, names in batches.iter_rows():
            if start - now >= _SHORTEST_GAP_NS:
                yield _span("user_annotation", "gap", now, start)
                now = start
            # The tables' times have seven digits, so neighbours can overlap a little.
            start = max(start, now + 3 * _CALL_NS)
            end = max(end, start + _CALL_NS)
            yield from self._run(names, start, end)
            now = end
        yield _span("user_annotation", f"ProfilerStep#{ops['step'][0]}", began, now)

    def _run(self, names: list[str], start: int, end: int) -> Iterator[Event]:
        name, facts = names[0], dict[str, Any]()
        if name in _PEER_STAGE:
            for at, each in enumerate(names, 2):
                posted = start - at * _CALL_NS
                yield _span("cpu_op", "record_param_comms", posted, posted + 1, self._message(each))
            name = "ncclDevKernel_SendRecv"
        elif name in _COLLECTIVES:
            kind, group = _COLLECTIVES[name]
            members = self._groups[group]
            name = f"ncclDevKernel_{kind}"
            facts = {"Collective name": kind, "Group size": len(members)}
            facts["Process Group Name"] = f"{group} {members[0]}"
        launch, sync = ({"correlation": next(self._numbers)} for _ in range(2))
        yield _span("cuda_runtime", "cudaLaunchKernel", start - _CALL_NS, start, launch)
        kernel = _span("kernel", name, start, end, launch | facts | {"device": 0, "stream": 7})
        yield kernel | {"pid": 0, "tid": 7}
        yield _span("cuda_runtime", "cudaDeviceSynchronize", start, end, sync)

    def _message(self, name: str) -> dict[str, Any]:
        verb, peer = name[-4:], self._rank + _PEER_STAGE[name] * self._replicas
        return {"Collective name": verb, "Dst Rank" if verb == "send" else "Src Rank": peer}


def _span(category: str, name: str, start: int, end: int, args: Event | None = None) -> Event:
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        **times,
        "args": args or {},
    }


def write_ranks(ops: pl.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    replicas, stages = ops["dp_rank"].n_unique(), ops["stage"].n_unique()
    for rank in range(replicas * stages):
        worker, steps = Worker(rank, replicas, stages), ops.filter(rank=rank).partition_by("step")
        events = [event for step in steps for event in worker.step(step)]
        info = {"backend": "nccl", "rank": rank, "world_size": replicas * stages}
        trace = {"schemaVersion": 1, "distributedInfo": info, "traceEvents": events}
        (folder / f"rank-{rank}.json").write_text(json.dumps(trace))


def to_mean(ops: pl.DataFrame, ranks: list[int]) -> dict[Any, float]:
    """The authors' change: no gaps, and these ranks' compute at the mean of all ranks'."""
    ops = ops.with_columns(ns=pl.col("end") - pl.col("start"))
    return {"gap": 0} | {
        (name, rank): fmean(ops.filter(name=name)["ns"])
        / fmean(ops.filter(name=name, rank=rank)["ns"])
        for name in _COMPUTE
        for rank in ranks
    }


def compare(job: str) -> list[list[str]]:
    ops, folder = table(job), WORK / f"pipeline-{job}"
    write_ranks(ops, folder)
    print(job, *measure([ET_TUI, "ranks", folder]).output.splitlines()[:2], "", sep="\n")
    stages = json.loads(measure([ET_TUI, "ranks", folder, "--json"]).output)["stages"]
    worst = [max(stages, key=lambda stage: stage["busy_ns"])["busiest"]]
    last = stages[-1]["ranks"]
    result, worker, stage = (
        json.loads(public_trace(f"bytedance/{name}-{job}.json").read_text())
        for name in ("result", "mw", "ms")
    )
    no_gaps = {"gap": 0}
    questions: dict[str, tuple[float, dict[Any, float], list[int]]] = {
        "As recorded": (fmean(result["step_t_base"].values()), {}, []),
        "No gaps": (fmean(result["step_t_nodelay"].values()), no_gaps, []),
    }
    for what, theirs, ranks in (("Worst worker", worker, worst), ("Last stage", stage, last)):
        questions[f"{what} like the median"] = theirs["trem"], {}, ranks
        questions[f"{what} like the median, no gaps"] = theirs["trem"], no_gaps, ranks
        questions[f"{what} at the mean, no gaps"] = theirs["trem"], to_mean(ops, ranks), []
    trace, answers = et_engine.load(folder), []
    for step in ops["step"].unique().sort():
        path = trace.critical_path(et_engine.Scope(step=step))
        answers.append([path.what_if(by, like_median=ranks) for _, by, ranks in questions.values()])
    rows = []
    for (what, (theirs, _, _)), *own in zip(questions.items(), *answers, strict=True):
        as_work = fmean(each.predicted_ns for each in own) / 1e9
        as_waits = fmean(each.if_waits_ns or each.predicted_ns for each in own) / 1e9
        ours = sorted({as_work, as_waits})
        times = " to ".join(f"{each:.2f} s" for each in ours)
        errors = " to ".join(f"{each / theirs - 1:+.1%}" for each in ours)
        rows.append([job, what, f"{theirs:.2f} s", times, errors])
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ET_TUI_CACHE_DIR"] = cache
        rows = [row for job in sys.argv[1:] or ("AR", "ST") for row in compare(job)]
    print_table(["Job", "Mean step", "StragglerAnalysis", "et-tui", "Difference"], rows)
