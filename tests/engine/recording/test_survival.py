"""The program runs and ends as it would have, and what was recorded is kept."""

import gzip
import json
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.build import open_rank, run_json
from tests.engine.recording.conftest import PRELUDE

KINETO, ET = Path("trace/rank-0.kineto.json.gz"), Path("trace/rank-0.et.json.gz")
RESULT = "\nprint(model.weight.sum().item(), flush=True); sys.exit(7)"


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def steps_of(path):
    trace = read(path)
    names = [each["name"] for each in trace.get("traceEvents") or trace["nodes"]]
    return sorted(int(name[13:]) for name in names if name.startswith("ProfilerStep#"))


def ours(ended):
    (line,) = [line for line in ended.lines if line.startswith("et-tui")]
    return line


def test_a_sound_recording_prints_one_line(program):
    ended = program("train(13)")
    assert (ended.status, len(ended.lines)) == (0, 1)
    assert (steps_of(KINETO), steps_of(ET)) == ([2, 3, 4, 5, 6], [7, 8, 9, 10, 11])


@pytest.mark.parametrize(
    ("count", "skip", "steps"),
    [(1, 2, [0]), (2, 2, [0, 1]), (3, 2, [2]), (3, 0, [0, 1, 2]), (4, 9, [0, 1])],
)
def test_a_short_program_gives_whole_steps(program, count, skip, steps):
    assert program(f"train({count})", skip=skip).status == 0
    trace = open_rank("trace")
    assert steps_of(KINETO) == trace.nodes.filter(name="aten::linear")["step"].to_list() == steps


def test_an_annotation_around_the_loop_costs_no_step(program):
    program("with record_function('epoch'): train(3)", skip=0)
    assert open_rank("trace").nodes.filter(name="aten::linear")["step"].to_list() == [0, 1, 2]


def test_skip_0_holds_without_a_module(program):
    text = "from et_engine.recording.automatic import arm\narm('optimizer', False, None, skip=0)\n"
    text += "w = torch.ones(2, requires_grad=True); sgd = torch.optim.SGD([w])\n"
    program(text + "for _ in range(2): w.cos().sum().backward(); sgd.step()", armed=False)
    assert open_rank("trace").nodes.filter(name="aten::cos")["step"].to_list() == [0, 1]


def test_an_optimizer_that_steps_within_backward(program):
    text = "model.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())\n"
    assert program(text + "for _ in range(14): model(torch.ones(8)).sum().backward()").status == 0
    assert steps_of(KINETO) == [2, 3, 4, 5, 6]


def test_steps_of_a_compiled_model_end_outside_it(program):
    text = "fast = torch.compile(torch.nn.Sequential(model), backend='eager')\n"
    ended = program(text + "for _ in range(13): fast(torch.ones(8))", step_on="forward")
    assert (len(ended.lines), steps_of(KINETO)) == (1, [2, 3, 4, 5, 6])


def test_compiled_steps_are_compiled_once_and_without_a_warning(program):
    text = """
forward = torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True)
update = torch.compile(lambda: optimizer.step(), backend="eager")
for _ in range(13): forward(torch.ones(8)).backward(); update()
print(torch._dynamo.utils.counters["stats"]["unique_graphs"], flush=True)
"""
    alone, ended = program(text, armed=False), program(text)
    assert (ended.out, len(ended.lines)) == (alone.out, len(alone.lines) + 1), ended.lines
    assert steps_of(KINETO) == [2, 3, 4, 5, 6]


def test_a_frame_that_recompiles_is_named_with_no_stacks(program):
    text = """
def scaled(x, label):
    return model(x).sum() * len(label)
fast = torch.compile(scaled, backend="eager")
for n in range(13): fast(torch.ones(8), "ab"[n > 3]).backward(); optimizer.step()
"""
    program(text)
    (row,) = run_json("compiles", KINETO)["rows"]
    line = PRELUDE.count("\n") + 2
    assert (row["function"], row["line"], row["recompiles"]) == ("scaled", line, 1)


NET = """
class Net(torch.nn.Module):
    def forward(self, x):
        with record_function("net"):
            y = linear(x)
            torch._dynamo.graph_break()
            return y.cos()
    def generate(self, x):
        return self(x)
linear, net = model, Net()
net.linear = linear
eager = lambda function: torch.compile(function, backend="eager")
"""
COMPILED = {
    "module": "model = eager(net); train(13)",
    "call": "model = eager(net.__call__); train(13)",
    "evaluated": "model = eager(net)\nwith torch.no_grad(): model(torch.ones(4, 8))\ntrain(13)",
    "late": "with record_function('epoch'):\n"
    "    train(1); model = eager(lambda x: linear(x)); train(12)",
    "generate": "fast = eager(net.generate)\nfor _ in range(9): fast(torch.ones(8))",
}


@pytest.mark.parametrize("case", COMPILED)
def test_dynamo_compiles_the_programs_frames_and_none_of_ours(program, case):
    prelude = PRELUDE.replace("optimizer = ", "# ") if case == "generate" else PRELUDE
    text = f"{NET}{COMPILED[case]}\nmetrics = torch._dynamo.utils.get_compilation_metrics()\n"
    text += "print([f'{each.compile_id} {each.co_name}' for each in metrics], flush=True)"
    alone, ended = program(text, False, prelude), program(text, True, prelude)
    assert (ended.status, ended.out) == (0, alone.out) and "0/0" in alone.out
    assert len(steps_of(KINETO)) == 5


COUNT = "\nprint(sorted((e.key, e.count) for e in p.key_averages()))"
OWN = {
    "kineto": "with profile() as p: train({})" + COUNT,
    "schedule": "with profile(schedule=schedule(wait=1, warmup=1, active=1, repeat=1)) as p:\n"
    "    for _ in range({} + 2): train(1); p.step()" + COUNT,
    "legacy": "with torch.autograd.profiler_legacy.profile() as p: train({})" + COUNT,
    "itt": "with torch.autograd.profiler.emit_itt():\n"
    "    train({}); print(torch.autograd.profiler._is_profiler_enabled)",
    "observer": "o = ExecutionTraceObserver().register_callback('own.json'); o.start(); train({})\n"
    "o.unregister_callback(); import json\n"
    "print(sorted(n['name'] for n in json.load(open('own.json'))['nodes']))",
    "thread": "def work():\n    global p\n    with profile() as p: torch.ones({}).cos()\n"
    "t = threading.Thread(target=work); t.start(); t.join()" + COUNT,
}


@pytest.mark.parametrize("kind", OWN)
@pytest.mark.parametrize(("before", "within"), [(0, 1), (1, 9), (4, 1), (8, 1)])
def test_the_programs_own_profiler_sees_what_it_would_have(program, kind, before, within):
    text = f"train({before})\n{OWN[kind].format(within)}\ntrain(12){RESULT}"
    alone, recorded = program(text, armed=False), program(text)
    assert (recorded.status, recorded.out) == (7, alone.out)
    assert "Wrote" in ours(recorded) and len(steps_of(KINETO)) >= 2


@pytest.mark.parametrize("kind", ["kineto", "schedule", "legacy", "observer"])
def test_a_recorder_within_the_programs_own_profiler_stands_back(program, kind):
    text = """
from et_engine import Recorder
plain = train
def train(count):
    with Recorder(steps=1, skip=0) as recorder:
        plain(count); recorder.step()
"""
    own = OWN[kind].format(1) + RESULT
    alone, recorded = program(own, armed=False), program(text + own, armed=False)
    assert (recorded.status, recorded.out) == (7, alone.out)
    assert any("a profiler of its own" in line for line in recorded.lines)


FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
BROKEN = "import et_engine.recording.files as files; files.publish = None\n"


@pytest.mark.parametrize(
    ("text", "folder", "cause", "kept"),
    [
        (FULL + "train(13)", "trace", "File too large", []),
        (f"train(8)\n{FULL}train(5)", "trace", "File too large", [KINETO]),
        ("train(13)", "main.py/trace", "Not a directory", []),
        ("train(3); os.rmdir('trace'); train(10)", "trace", "No such file", []),
        (BROKEN + "train(13)", "trace", "TypeError", []),
    ],
)
def test_a_failure_costs_the_program_nothing(program, text, folder, cause, kept):
    check = "\nassert not torch.autograd._profiler_enabled()"
    ended = program(text + check + RESULT, folder=folder)
    assert (ended.status, ended.out) == (7, program("train(13)" + RESULT, armed=False).out)
    assert len(ended.lines) == 1 and cause in ended.lines[0]
    assert list(Path("trace").glob("*")) == kept


def test_a_file_that_appears_meanwhile_is_not_replaced(program):
    ended = program(f"train(3); open('{KINETO}', 'w').write('precious'); train(10)")
    assert (ended.status, KINETO.read_text()) == (0, "precious")
    assert "File exists" in ours(ended)


ASLEEP = "later(signal.SIGTERM); time.sleep(50)"
# The peer, a second group in this process, never joins the collective.
BLOCKED = """
import torch.distributed as dist
from concurrent.futures import ThreadPoolExecutor
store = dist.HashStore()
groups = list(ThreadPoolExecutor().map(lambda rank: dist.ProcessGroupGloo(store, rank, 2), (0, 1)))
later(signal.SIGTERM); groups[0].allreduce([torch.ones(2)]).wait()
"""


@pytest.mark.parametrize("wait", [ASLEEP, BLOCKED], ids=["asleep", "blocked"])
@pytest.mark.parametrize(
    ("count", "timed", "described"),
    [(2, [0, 1], None), (4, [2, 3], None), (9, [2, 3, 4, 5, 6], [7, 8])],
)
def test_sigterm_keeps_the_finished_steps_and_still_kills(program, wait, count, timed, described):
    ended = program(f"train({count})\n{wait}")
    assert ended.status == -signal.SIGTERM
    assert f"SIGTERM came in step {count}" in ours(ended)
    assert (steps_of(KINETO), steps_of(ET) if ET.exists() else None) == (timed, described)
    assert open_rank("trace").steps["step"].to_list() == timed


@pytest.mark.parametrize("options", [{"stacks": True, "memory": True}, {"together": True}])
def test_sigterm_with_other_options(program, options):
    assert program(f"train(4)\n{BLOCKED}", **options).status == -signal.SIGTERM
    assert open_rank("trace").steps["step"].to_list() == [2, 3]


@pytest.mark.parametrize("before", [0, 3])
def test_the_programs_own_handler_runs_once_and_sees_none_of_ours(program, before):
    text = f"""
train({before})
assert signal.signal(signal.SIGTERM, lambda *_: print("handled")) is signal.SIG_DFL
read, write = os.pipe(); os.set_blocking(write, False)
assert signal.set_wakeup_fd(write) == -1
train({4 - before}); os.kill(os.getpid(), signal.SIGTERM)
assert os.read(read, 1)[0] == signal.SIGTERM
train(9)
assert signal.set_wakeup_fd(-1) == write and not torch.autograd._profiler_enabled()
"""
    alone, ended = program(text + RESULT, armed=False), program(text + RESULT)
    assert (ended.status, ended.out) == (7, alone.out) and ended.out.count("handled") == 1
    assert steps_of(KINETO) == [2, 3]


def test_a_blocked_program_with_a_handler_is_saved_and_not_killed(program):
    text = """
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
def peer():
    while not os.path.exists("trace/rank-0.kineto.json.gz"): time.sleep(0.05)
    groups[1].allreduce([torch.ones(2)]).wait()
threading.Thread(target=peer).start(); train(4)
"""
    ended = program(f"{text}{BLOCKED}train(2){RESULT}")
    assert (ended.status, ended.out.split()[0], steps_of(KINETO)) == (7, "handled", [2, 3])


def test_sigterm_while_another_thread_trains(program):
    text = "done = threading.Event()\nwork = lambda: (train(4), done.set(), time.sleep(50))\n"
    ended = program(f"{text}threading.Thread(target=work).start(); done.wait(); {ASLEEP}")
    assert (ended.status, steps_of(KINETO)) == (-signal.SIGTERM, [2, 3])


def test_sigterm_on_a_gpu_saves_in_the_process_itself(program):
    pretend = "from et_engine.recording import output as o, recorder as r\n"
    pretend += "o.uses_gpu = r.uses_gpu = lambda: True\n"
    ended = program(f"{pretend}r.in_a_fork = None; train(4)\n{BLOCKED}")
    assert (ended.status, steps_of(KINETO)) == (-signal.SIGTERM, [2, 3])
    assert "saw no kernel" in ours(ended)


def test_a_forked_worker_dies_of_sigterm_and_leaves_the_recording_alone(program):
    text = """
import multiprocessing
for count in (3, 5):
    train(count)
    work = lambda: ([torch.ones(2).tan() for _ in range(99)], os.kill(os.getpid(), 15))
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(); worker.join(); print(worker.exitcode)
train(5)
"""
    ended = program(text)
    assert (ended.status, ended.out, len(ended.lines)) == (0, "-15\n-15\n", 1)
    assert steps_of(ET) == [7, 8, 9, 10, 11] and "aten::tan" not in open_rank(ET).names


@pytest.mark.parametrize(
    ("count", "ending", "steps"),
    [
        (0, "torch.empty(2**46)", [0]),
        (2, "torch.empty(2**46)", [0, 1]),
        (4, "1 / 0", [2, 3]),
        (4, "later(signal.SIGINT); time.sleep(50)", [2, 3]),
    ],
)
def test_a_step_that_fails_is_kept_with_those_before_it(program, count, ending, steps):
    ended = program(f"train({count}); model(torch.ones(8)).cos(); {ending}", memory=True)
    assert ended.status == 1 and steps_of(KINETO) == steps
    names = Counter(e["name"] for e in read(KINETO)["traceEvents"])
    assert (names["aten::cos"], names["[OutOfMemory]"]) == (1, int("empty" in ending))
    assert open_rank("trace").steps["step"].to_list() == steps


def test_indices_go_on_past_a_uint64_tensor(program):
    text = """
seed, table = torch.ones(2, dtype=torch.uint64), torch.ones(9, 2)
for _ in range(2):
    train(1); seed.clone(); torch.nn.functional.embedding(torch.tensor([7, 3]), table)
train(1)
"""
    assert len(program(text, indices=True, skip=1, steps=1).lines) == 1
    names = Counter(node["name"] for node in read(ET)["nodes"])
    assert (names["aten::embedding"], names["aten::linear"]) == (1, 1)
    saved = {file.read_bytes() for file in Path("trace/rank-0.et_resources").iterdir()}
    assert saved == {(7).to_bytes(8, "little") + (3).to_bytes(8, "little")}
