"""The share of each public trace's outermost ATen ops that replay on the CPU.

The ResNets and GPT-2 take several minutes each. Give words to run only the traces that have one
in their path: `python -m benchmarks.replay_coverage linear recorded`.
"""

import sys

import et_engine
from benchmarks.harness import SHARED, print_table, public_trace
from et_engine.job.opening import open_job
from et_engine.replay import selection
from et_engine.replay.protocol import Settings
from et_engine.replay.runner import Replayer

PARAM = (
    "linear_et.json.gz",
    "dlrm_pytorch_et.tar.gz",
    "hf_GPT2_et.json.tar.gz",
    "resnet_et.json.gz",
    "resnet_1gpu_et.json.tar.gz",
    "1.0.3-chakra.0.0.4/resnet_1gpu_et.json.gz",
    "1.1.0-chakra.0.0.4/resnet_2gpu_et.json.gz",
)


def main() -> None:
    paths = [public_trace(f"param/{name}") for name in PARAM]
    paths += sorted((SHARED / "recorded").rglob("*.json.gz"))
    rows = []
    with Replayer() as replayer:
        for path in paths:
            name = str(path.relative_to(SHARED)).removeprefix("traces/")
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            trace = open_job([path]).trace()
            chosen = selection.of_scope(trace, et_engine.Scope())
            run = replayer.replay(chosen, Settings(device="cpu", warmup=0, iterations=1))
            ops = [op for op in run.calls if op.name.startswith("aten::")]
            ran = sum(op.median_ns is not None for op in ops)
            substituted = sum(op.status == "substituted" for op in ops)
            checked = run.ops.shape_mismatches if run.ops.shapes_checked else "not recorded"
            counts = f"{len(ops):,}", f"{ran:,}", f"{ran / len(ops):.1%}", substituted
            rows.append([f"`{name}`", *counts, checked])
            print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["Trace", "ATen ops", "Ran", "Share", "Substituted", "Shape mismatches"], rows)


if __name__ == "__main__":
    main()
