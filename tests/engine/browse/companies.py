"""Small jobs whose files can be opened in any company.

stored/ holds what was stored of them, so their content must not change.
"""

from tests.build import annotation, et_roots, et_text, kineto_text, node, op, span, step, tensor

CLOCK_NS = 7_360_000_000_000_000
BASE_NS = 1_700_000_000 * 10**9
OPS = ("aten::relu", "aten::tanh", "aten::cos")
_SHAPES = {"Input Dims": [[4]], "Input type": ["float"]}


def kineto(rank, start=0, *, number=1, skew=1, dur=501, **header):
    """One step of `OPS`, ids 3 to 5. With `skew` 0, the tables of all ranks are equal."""
    start += 10 * rank * skew
    ids = {"pid": 100 + rank, "tid": 100 + rank}
    events = [step(number, start, 9000, **ids)]
    for at, name in enumerate(OPS):
        args = {**_SHAPES, "Record function id": 2 + at}
        events.append(op(name, start + 1000 + 2000 * at, dur + at + rank * skew, **ids, **args))
    return kineto_text(*events, **{"distributedInfo": {"rank": rank}} | header)


def et(rank):
    values = {"inputs": [tensor(1, [4])], "outputs": [tensor(2, [4])]}
    calls = [
        node(10 + at, name, 3, rf_id=2 + at, op_schema=f"{name}(Tensor self) -> Tensor", **values)
        for at, name in enumerate(OPS)
    ]
    return et_text(*calls, node(3, "ProfilerStep#1", 2, rf_id=1), *et_roots(), pid=100 + rank)


def write(folder, **texts):
    """Each keyword names a file, in which `_` stands for `-`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name.replace('_', '-')}.json").write_text(text)
    return folder


def pairs(folder, count=2):
    """Ranks with their ETs, on a real clock."""
    for rank in range(count):
        write(
            folder, **{f"rank_{rank}": kineto(rank, CLOCK_NS, dur=601), f"et_rank_{rank}": et(rank)}
        )
    return folder


def shifted(folder):
    """Two ranks. The second counts its times from a second after the first."""
    texts = [kineto(rank, baseTimeNanoseconds=BASE_NS + rank * 10**9) for rank in (0, 1)]
    return write(folder, rank_0=texts[0], rank_1=texts[1])


def many(folder):
    """More ranks than version 1 joined, all with equal tables."""
    return write(
        folder, **{f"rank_{rank}": kineto(rank, 77, skew=0, dur=701) for rank in range(65)}
    )


def lone_et(folder):
    return write(folder, et_rank_3=et(3))


def rebuilt(folder):
    """Version 1 nested an op under the open send, and had a thread for the profiler's own row."""
    events = [
        span("overhead", "Activity Buffer Request", CLOCK_NS, 50, pid=-1, tid=0),
        step(1, CLOCK_NS, 9000),
        op("c10d::send", CLOCK_NS + 6100, 200),
        annotation("gloo:send", CLOCK_NS + 6150, 2000),
        op("aten::sin", CLOCK_NS + 7000, 100, **_SHAPES),
        *(
            op(name, CLOCK_NS + 1000 + 2000 * at, 801 + at, **_SHAPES)
            for at, name in enumerate(OPS)
        ),
    ]
    return write(folder, rebuilt=kineto_text(*events)) / "rebuilt.json"
