"""Seeded mutations of our samples, in every format: a result or one clear line, never a traceback.

`ET_TUI_FUZZ=50 pytest tests/reading/test_fuzz.py` tries 50 times as many.
"""

import gzip
import json
import os
import random
import re
import traceback

import pytest
import zstandard

from tests.build import call, kernel, launch, op, run, saved, span, step
from tests.engine.formats.packing import tarred, zipped

SEEDS = range(15 * int(os.environ.get("ET_TUI_FUZZ", "1")))
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2**31, 2**63, 2**64, -(2**63), 10**30, 1e308, 0.5),
    *("", "x", "-1", "9" * 30, "\0", "\ud800", "ProfilerStep#" + "9" * 30, "ProfilerStep#1"),
    *([], [[]], [None], [[-1]], ["x"], {}, {"name": 1}, "B", "E", "M", "kernel", "cuda_runtime"),
]
ODD_BYTES = [
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\0",
    b"\xff",
    b"inf",
    b"1e999",
    b"},{",
]
_KEPT = 120  # Entries of each sample: enough for every kind, and few enough to be quick.


def _gpu_events():
    events = [
        step(1, 1000, 9000),
        op("aten::mm", 1100, 900, **{"Input Dims": [[3, 4], [4, 5]], "Input type": ["float"] * 2}),
        launch(1200, 100, 1),
        kernel("gemm", 2000, 3000, 1, grid=[8, 1, 1], block=[128, 1, 1]),
        op("record_param_comms", 2100, 500, **{"Collective name": "allreduce", "Group size": 2}),
        launch(2200, 100, 2),
        kernel("ncclDevKernel_AllReduce", 2500, 4000, 2, stream=9, **{"In msg nelems": 8}),
        call("cudaEventRecord", 2700, 50, 3),
        call("cudaStreamWaitEvent", 2800, 50, 4),
        kernel(
            "Wait",
            2800,
            1,
            4,
            category="cuda_sync",
            wait_on_stream=9,
            cuda_sync_kind="Stream Wait Event",
            wait_on_cuda_event_record_corr_id=3,
        ),
        call("cudaMemcpyAsync", 3000, 100, 5),
        kernel("Memcpy DtoH (Device -> Pageable)", 6600, 500, 5, category="gpu_memcpy", bytes=64),
        call("cudaStreamSynchronize", 3200, 4000, 6),
        span("cpu_instant_event", "[memory]", 1150, 0, Bytes=8, Addr=1) | {"ph": "i"},
    ]
    return json.loads(re.sub(r'"<us (\S+)>"', r"\1", json.dumps(events)))


@pytest.fixture(scope="module")
def originals(samples, tmp_path_factory):
    """Each JSON format as a value, and Chakra as bytes."""
    folder = tmp_path_factory.mktemp("originals")
    pair = [samples / f"ddp/rank-0.{form}.json.gz" for form in ("kineto", "et")]
    for form, name in (("et+", "plus.json"), ("chakra", "chakra")):
        assert run("convert", *pair, "--step", 2, "--to", form, "-o", folder / name).exit_code == 0
    kineto, et, stacks = (
        json.loads(gzip.decompress(path.read_bytes()))
        for path in (*pair, samples / "cpu.kineto.json.gz")
    )
    events = sorted(stacks["traceEvents"], key=lambda event: event.get("ts", 0))
    return {
        "kineto": stacks | {"traceEvents": events[: 2 * _KEPT]},
        "gpu": kineto | {"traceEvents": _gpu_events(), "deviceProperties": [{"name": "H200"}]},
        "et": et | {"nodes": et["nodes"][-_KEPT:]},
        "et+": json.loads((folder / "plus.json").read_text()),
        "chakra": (folder / "chakra.0.et").read_bytes(),
        "pair": (kineto, et),
    }


def with_odd_values(value, rng):
    """Valid JSON, in which some values were replaced, removed or swapped."""
    value, places = json.loads(json.dumps(value)), {}
    pending = [(value, ())]
    while pending:
        holder, path = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            own = (*path, key if isinstance(key, str) else None)
            places.setdefault(own, []).append((holder, key))
            pending += [(holder[key], own)] * isinstance(holder[key], dict | list)
    for alike in rng.sample(list(places.values()), rng.randint(1, 6)):  # Each field as often.
        odd = rng.choice(ODD_VALUES)
        for holder, key in rng.sample(alike, min(len(alike), rng.choice([1, 3, 999]))):
            other, its_key = rng.choice(alike)
            if rng.random() < 0.15 and isinstance(holder, dict):
                holder.pop(key, None)
            elif rng.random() < 0.2 and (isinstance(other, list) or its_key in other):
                holder[key] = other[its_key]
            else:
                holder[key] = odd
    return json.dumps(value).encode()


def with_odd_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 10, 40])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 9, 200])] = rng.choice(
            [
                b"",
                rng.randbytes(1),
                rng.randbytes(1),
                rng.choice(ODD_BYTES),
                data[other : other + 99],
            ]
        )
        data += b" " * (not data)
    return bytes(data)


def survives(make):
    """Run `summary` on the files that `make` gives for each seed."""
    failures, outcomes = {}, set()
    for seed in SEEDS:
        paths = [saved(data, f"{at}.bin") for at, data in enumerate(make(random.Random(seed)))]
        try:
            result = run("summary", *paths, *["--json"] * (seed % 2))
            assert result.exit_code == 0 or (result.exit_code, result.stdout) == (2, "")
            assert all(line.startswith("et-tui: ") for line in result.stderr.split("\n")[:-1])
            outcomes.add(result.exit_code)
        except BaseException as error:  # A panic in Polars is no Exception.
            where = traceback.format_exception(error)[-4:]
            failures.setdefault("".join(where[:-1]), f"seed {seed}:\n{''.join(where)}")
    assert not failures, "\n".join(failures.values())
    assert 0 in outcomes


@pytest.mark.parametrize("form", ["kineto", "gpu", "et", "et+"])
def test_odd_values(originals, form):
    survives(lambda rng: [with_odd_values(originals[form], rng)])


def test_odd_values_in_a_pair(originals):
    def make(rng):
        kineto, et = originals["pair"]
        return [
            with_odd_values(kineto, rng),
            with_odd_values(et | {"nodes": et["nodes"][-_KEPT:]}, rng),
        ]

    survives(make)


@pytest.mark.parametrize("form", ["kineto", "gpu", "et", "et+", "chakra"])
def test_odd_bytes(originals, form):
    data = originals[form] if form == "chakra" else json.dumps(originals[form]).encode()
    survives(lambda rng: [with_odd_bytes(data, rng)])


def test_odd_bytes_in_a_wrapping(originals):
    members = dict.fromkeys(("rank-é.json", "b" * 120), json.dumps(originals["gpu"]).encode())
    text = members["rank-é.json"]
    packed = [gzip.compress(text, mtime=0), zstandard.compress(text), tarred(members)]
    packed += [zipped(members, method) for method in (0, 8, 12, 14)]  # None, deflate, bzip2, LZMA.
    survives(lambda rng: [with_odd_bytes(rng.choice(packed), rng)])
