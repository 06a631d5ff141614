import multiprocessing
import runpy
from typing import NamedTuple

import pytest

PRELUDE = """
import os, signal, sys, threading, time, torch
from torch.profiler import ExecutionTraceObserver, profile, record_function, schedule
torch.manual_seed(0)
model = torch.nn.Linear(8, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def train(count):
    for _ in range(count):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
def later(number):
    threading.Timer(0.2, os.kill, (os.getpid(), number)).start()
"""
_PRELOADED = [
    *("torch", "torch._dynamo", "torch._inductor.config", "et_engine.recording.automatic"),
    *("torch._functorch.aot_autograd", "torch._inductor.codecache"),  # For a first compilation.
    "pytest",  # Multiprocessing imports the parent's main script in each child.
]
# Each program gets a process of its own, forked from one that has imported torch already.
_MAIN = """
import os, sys
os.chdir(folder)
os.environ.update(TMPDIR=f"{folder}/tmp", GLOO_SOCKET_IFNAME="lo")
__import__("tempfile").tempdir = None
for number, name in ((1, "out"), (2, "err")):
    os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
if options is not None:
    from et_engine.recording.automatic import arm
    arm(**{"step_on": "auto", "stop": False, "silence": None, "replace": False, **options})
exec(compile(program, "program.py", "exec"), {})
"""


class Ended(NamedTuple):
    status: int
    out: str
    lines: list[str]


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Run Python text after `PRELUDE`, with the hooks of `et-tui record` unless `armed=False`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    (tmp_path / "main.py").write_text(_MAIN)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)

    def run(text, armed=True, prelude=PRELUDE, **options):
        given = {"folder": str(tmp_path), "program": prelude + text}
        (tmp_path / "program.py").write_text(prelude + text)
        given["options"] = options if armed else None
        process = context.Process(target=runpy.run_path, args=(str(tmp_path / "main.py"), given))
        process.start()
        process.join(300)
        if process.is_alive():
            process.kill()
            pytest.fail("The program hung.")
        out, err = ((tmp_path / name).read_text() for name in ("out", "err"))
        for name in ("out", "err"):
            (tmp_path / name).unlink()
        assert not list(tmp_path.glob("tmp/et-tui*")) + list(tmp_path.glob("trace/.*"))
        return Ended(process.exitcode, out, err.splitlines())

    return run
