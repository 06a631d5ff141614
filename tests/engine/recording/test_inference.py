"""Programs that generate, or call a model in a loop, recorded by the defaults."""

import signal
from pathlib import Path

import pytest

from tests.build import open_rank, run_json
from tests.engine.recording.test_survival import ET, KINETO, ours, read, steps_of

MODELS = """
import contextlib, os, pickle, sys, threading, torch
from torch.profiler import profile, record_function
torch.manual_seed(0)
class Decoder(torch.nn.Module):
    around = staticmethod(contextlib.nullcontext)
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(20, 4), torch.nn.Linear(4, 20)
    def forward(self, tokens):
        return self.head(self.embed(tokens))
    def prepare(self, tokens):
        return tokens
    @torch.no_grad()
    def generate(self, length, count, decode=None):
        tokens, made = self.prepare(torch.zeros(1, length, dtype=torch.long)), []
        for number in range(count):
            with self.around("token"):
                scores = (decode if number and decode else self)(tokens)
            tokens = scores[:, -1:].argmax(-1)
            made.append(tokens.item())
        return made
class Translator(Decoder):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Embedding(20, 4)
    def prepare(self, tokens):
        self.encoder(tokens)
        return tokens[:, :1]
model, x = Decoder(), torch.zeros(1, 3, dtype=torch.long)
"""
TRAIN = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(13):
    model(x).sum().backward(); optimizer.step()
    if step == 0: model.generate(7, 3)
print("trained", flush=True)
"""


@pytest.fixture
def serve(program):
    return lambda text, **options: program(text, prelude=MODELS, **options)


def lengths():
    """For each timed step, how many tokens each embedding in it was given."""
    events = sorted((e for e in read(KINETO)["traceEvents"] if "dur" in e), key=lambda e: e["ts"])
    return [
        [
            e["args"]["Input Dims"][1][1]
            for e in events
            if e["name"] == "aten::embedding" and step["ts"] <= e["ts"] < step["ts"] + step["dur"]
        ]
        for step in events
        if step["name"].startswith("ProfilerStep#")
    ]


def test_one_call_is_a_prefill_and_a_step_for_each_further_token(serve):
    text = "print(model.generate(7, 5), flush=True)"
    ended = serve(text)
    assert (ended.status, ended.out, len(ended.lines)) == (0, serve(text, armed=False).out, 1)
    assert lengths() == [[7], [1], [1], [1], [1]]
    assert open_rank("trace").nodes.filter(name="aten::argmax")["step"].to_list() == [0, 1, 2, 3, 4]


def test_an_encoder_is_part_of_the_prefill(serve):
    serve("Translator().generate(7, 3)")
    assert lengths() == [[7, 1], [1], [1]]


def test_of_many_calls_the_first_is_skipped_and_the_rest_are_whole(serve):
    ended = serve("for length in range(2, 12): model.generate(length, 2)")
    assert lengths() == [[3], [1], [4], [1], [5], [1], [6], [1], [7], [1]]
    assert "calls 1 to 5" in ours(ended) and len(steps_of(ET)) == 2
    assert run_json("summary", "trace")["warnings"] == []


@pytest.mark.parametrize(("calls", "count", "steps"), [(1, 500, 128), (3, 500, 128), (9, 50, 100)])
def test_the_size_is_bounded(serve, calls, count, steps):
    ended = serve(f"for _ in range({calls}): assert len(model.generate(7, {count})) == {count}")
    assert (ended.status, len(lengths()), lengths()[0]) == (0, steps, [7])
    assert ("--tokens" in ours(ended)) == (count == 500)


def test_steps_nest_with_the_programs_annotations(serve):
    serve("Decoder.around = record_function\nwith record_function('all'): model.generate(7, 3)")
    assert lengths() == [[7], [1], [1]]
    assert len(open_rank("trace").nodes.filter(name="token")) == 3


def test_each_call_in_a_thread_of_its_own(serve):
    text = "for n in range(2, 6):\n"
    text += "    t = threading.Thread(target=model.generate, args=(n, 2)); t.start(); t.join()"
    assert "failed" not in ours(serve(text))
    assert lengths() == [[3], [1]]


@pytest.mark.parametrize("before", ["model(x)", "for _ in range(20): model(x)"])
def test_generate_displaces_plain_passes_before_it(serve, before):
    serve(f"{before}\nmodel.generate(7, 2)")
    assert (lengths(), ET.exists()) == ([[7], [1]], False)


@pytest.mark.parametrize(
    "text",
    [
        "for _ in range(13): model(x)",
        "with torch.inference_mode(), record_function('all'):\n"
        "    for _ in range(13): model(x).softmax(-1)",
        "torch.fx.symbolic_trace(model.head)\n"
        "for _ in range(13): model(x); pickle.dumps(model.head)",
    ],
)
def test_a_plain_loop(serve, text):
    ended = serve(text + "\nassert torch.nn.Module._compiled_call_impl is None")
    assert (ended.status, len(ended.lines), lengths()) == (0, 1, [[3]] * 5)
    assert (steps_of(KINETO), steps_of(ET)) == ([2, 3, 4, 5, 6], [7, 8, 9, 10, 11])


@pytest.mark.parametrize(
    ("compiled", "use", "expected"),
    [
        ("model", "for _ in range(14): fast(x)", [[3]] * 5),
        ("lambda x: model(x)", "for _ in range(14): fast(x)", [[3]] * 5),
        ("model.__call__", "for _ in range(2): model.generate(7, 3, fast)", [[7], [1], [1]]),
    ],
)
def test_compiled_code_is_compiled_as_it_would_have_been(serve, compiled, use, expected):
    text = f"fast = torch.compile({compiled}, backend='eager', fullgraph=True)\n{use}\n"
    text += "print(torch._dynamo.utils.counters['stats'], flush=True)"
    alone, ended = serve(text, armed=False), serve(text)
    assert (ended.status, ended.out, len(ended.lines)) == (0, alone.out, len(alone.lines) + 1)
    assert lengths() == expected


@pytest.mark.parametrize("calls", [0, 3, 9])
def test_training_displaces_the_evaluation_before_it_even_with_stop(serve, calls):
    ended = serve(f"for _ in range({calls}): model.generate(7, 3)\n{TRAIN}", stop=True)
    assert (ended.status, ended.out, lengths()) == (0, "", [[3]] * 5)
    assert (steps_of(KINETO), steps_of(ET)) == ([2, 3, 4, 5, 6], [7, 8, 9, 10, 11])


@pytest.mark.parametrize(
    ("work", "expected"), [("model.generate(7, 2)", [[7], [1]]), (TRAIN, [[3]] * 5)]
)
def test_a_trial_pass_in_the_main_thread_gives_way_to_another_thread(serve, work, expected):
    text = f"model(x)\nt = threading.Thread(target=exec, args=({work!r}, globals()))\n"
    ended = serve(text + "t.start(); t.join(); model(x)")
    assert (ended.status, lengths()) == (0, expected) and "failed" not in ours(ended)


def test_a_process_that_generates_leaves_the_folder_to_one_that_trains(serve, tmp_path):
    (tmp_path / "silence").mkdir()
    silence = str(tmp_path / "silence")
    for text in ("model.generate(7, 3)", TRAIN, "model.generate(7, 3)"):
        assert "failed" not in "".join(serve(text, silence=silence).lines)
    assert lengths() == [[3]] * 5


def test_stop_ends_a_server_after_a_whole_call(serve):
    ended = serve("while True: model.generate(7, 2)", stop=True)
    assert (ended.status, ET.exists()) == (0, True)


@pytest.mark.parametrize(
    ("ending", "status"), [("1 / 0", 1), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)]
)
def test_a_call_that_is_cut_short_keeps_its_whole_steps(serve, ending, status):
    text = f"seen = []\ndef decode(t):\n    seen.append(model(t))\n    if seen[1:]: {ending}\n"
    assert serve(text + "    return seen[-1]\nmodel.generate(7, 9, decode)").status == status
    assert lengths() == [[7], [1]]


def test_the_programs_own_profiler_and_a_bad_folder_cost_it_nothing(serve):
    text = "model.generate(7, 2)\nwith profile() as p: model.generate(6, 2)\nmodel.generate(5, 2)\n"
    text += "print(sorted((e.key, e.count) for e in p.key_averages()), flush=True)"
    alone, failed = serve(text, armed=False), serve(text, folder="main.py/trace")
    assert (failed.status, failed.out, Path("trace").exists()) == (0, alone.out, False)
    assert (serve(text).out, lengths()) == (alone.out, [[5], [1]])
