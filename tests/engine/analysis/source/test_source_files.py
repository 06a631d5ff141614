"""Finding a frame's file and line, showing it, and opening it in an editor."""

import json
import os
import shlex
import sys

import pytest

from et_engine.analysis.source.files import SEARCH_PATH, listing
from et_engine.base.errors import TraceError
from et_engine.model.frames import MODULE_PREFIX, FrameCall, Location
from et_tui.toolkit import editor
from tests.build import frame, kineto_text, op
from tests.drive import App
from tests.engine.analysis.source.cases import training, words
from tests.pty_terminal import COMMAND, Terminal

MODEL = """\
class Net:
    def helper(self): ...

    def forward(self, x):
        x = self.first(x)
        x = x.relu()
        return self.second(self.helper())

    @decorated
    def rest(self, x, layers):
        a = x.sum()
        b = (
            x.view(a)
            .sum()
        )
        for layer in layers:
            x = layer.step(x) @ a
            x = x.abs()
        return x.abs(), self.norm(x)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with `src/model.py`, and a trace of it in `logs`."""
    monkeypatch.delenv(SEARCH_PATH, raising=False)
    for name, text in {"src/model.py": MODEL, "logs/trace.json": kineto_text(*training())}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Sets an editor that notes its arguments. Call it for them, or None if it never ran."""
    notes = tmp_path / "edited.json"
    program = f"import json, sys; json.dump(sys.argv[1:], open({str(notes)!r}, 'w'))"
    monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "-S", "-c", program]))
    return lambda: json.loads(notes.read_text()) if notes.exists() else None


def app_on(folder, file):
    """The app, with the cursor on an op that was called from this file."""
    path = folder / "named.json"
    path.write_text(kineto_text(frame(f"{file}(1): f", 0, 10), op("aten::mm", 1, 5)))
    return App.open(path, size=(200, 40)).press("/").type("aten::mm")


@pytest.mark.parametrize(
    ("line", "function", "call", "expected"),
    [
        (4, "forward", FrameCall("relu", 0, 1), 6),
        (4, "forward", FrameCall(MODULE_PREFIX, 0, 2), 5),
        (4, "forward", FrameCall(MODULE_PREFIX, 1, 2), 7),
        (4, "forward", FrameCall("absent", 0, 1), None),
        (9, "rest", FrameCall("sum", 0, 2), 11),
        (9, "rest", FrameCall("sum", 1, 2), 14),
        (9, "rest", FrameCall("sum", 0, 1), None),  # Only one of the two ran.
        (9, "rest", FrameCall("step", 4, 6), 17),
        (9, "rest", FrameCall("aten::matmul", 0, 0), 17),
        (9, "rest", FrameCall("abs", 1, 2), None),  # One of the two is in a loop.
        (9, "rest", FrameCall(MODULE_PREFIX, 0, 7), None),
    ],
)
def test_the_line_of_a_call_is_told_only_where_the_source_leaves_one_choice(
    project, line, function, call, expected
):
    found = listing(Location("src/model.py", line, function), call, [project])
    assert (found.is_call, found.line) == (expected is not None, expected or line)


def test_a_file_that_has_changed_is_flagged_and_no_line_is_claimed(project):
    where, call = Location("src/model.py", 4, "forward"), FrameCall("relu", 0, 1)
    assert not listing(where, call, [project]).differs
    (project / "src/model.py").write_text("\n" * 20 + MODEL)
    os.utime(project / "src/model.py", ns=(1, 1))
    found = listing(where, call, [project])
    assert (found.differs, found.is_call, found.line) == (True, False, 24)


def test_of_two_files_by_one_name_the_one_that_fits_wins(project):
    (project / "model.py").write_text("def other(): ...\n")
    found = listing(Location("model.py", 4, "forward"), None, [project, project / "src"])
    assert found.path == project / "src/model.py"


def test_a_path_from_another_machine_is_found_in_a_named_folder(project, monkeypatch):
    where = Location(f"{project}/elsewhere/src/model.py", 4, "forward")
    with pytest.raises(TraceError, match=SEARCH_PATH):
        listing(where, None)
    monkeypatch.setenv(SEARCH_PATH, str(project))
    assert listing(where, None).path == project / "src/model.py"


@pytest.mark.parametrize(
    "content", [b"", b"def (:\n", b"\xff\xfe\0\0", b"(" * 5000, b"-" * 9000 + b"1"]
)
def test_a_file_that_is_not_python_is_shown_as_differing(tmp_path, content):
    (tmp_path / "odd.py").write_bytes(content)
    assert listing(Location(f"{tmp_path}/odd.py", 999, "f"), FrameCall("g", 0, 1)).differs


def test_the_details_show_the_line_and_the_function(project):
    app = App.open(project / "logs/trace.json", size=(100, 50)).press("/").type("Linear_1")
    assert "likely line 7 return self.second(self.helper())" in words(app)
    assert "│ 6 x = x.relu() ▸ 7 return self.second" in words(app.press("i"))


def test_a_backward_op_shows_and_opens_the_line_of_its_forward_op(project, edited):
    app = App.open(project / "logs/trace.json").press("/").type("Linear_0").press("b")
    assert app.selected.endswith("AddmmBackward0")
    for fact in ("gradient of aten::addmm", "module Linear_0", "likely line 5"):
        assert fact in words(app)
    app.press("e")
    assert edited() == ["+5", str(project / "src/model.py")]
    assert app.press("b").selected == "aten::addmm"


def test_the_editor_opens_the_file_of_a_triton_kernel(tmp_path, edited):
    (tmp_path / "cab.py").write_text("import triton\n\ndef triton_poi_0(x): ...\n")
    path = tmp_path / "trace.json"
    path.write_text(kineto_text(op("triton_poi_0", 0, 5, kernel_file=str(tmp_path / "cab.py"))))
    App.open(path).press("/").type("triton").press("e")
    assert edited() == ["+3", str(tmp_path / "cab.py")]


@pytest.mark.parametrize("name", ["-c.py", "+q.py", "a; touch ran $(touch ran).py"])
def test_a_files_name_reaches_the_editor_as_one_absolute_path(tmp_path, monkeypatch, edited, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("def f(): ...\nopen('ran', 'w')\n")
    app_on(tmp_path, name).press("e", "i")
    assert edited() == ["+1", str(tmp_path / name)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("pipe.py", os.mkfifo),
        ("folder.py", os.mkdir),
        ("device.py", lambda path: path.symlink_to(os.devnull)),
        ("loop.py", lambda path: path.symlink_to(path)),
        ("link.py", lambda path: path.symlink_to(path.with_name("named.json"))),
        ("huge.py", lambda path: (path.touch(), os.truncate(path, 1 << 30))),
        ("notes.txt", lambda path: path.write_text("def f(): ...\n")),
        ("nul\0.py", lambda path: None),
        ("long" * 100 + ".py", lambda path: None),
    ],
    ids=lambda value: repr(value[:9]) if isinstance(value, str) else "",
)
def test_only_a_small_regular_python_file_is_shown_or_edited(tmp_path, edited, name, make):
    make(tmp_path / name)
    assert "was not found here" in words(app_on(tmp_path, tmp_path / name).press("e"))
    assert edited() is None


def test_escapes_in_a_file_are_shown_as_text(tmp_path):
    (tmp_path / "loud.py").write_text("def f():\n    pass  # \x1b[2J\n")
    text = app_on(tmp_path, "loud.py").press("i").text
    assert "\\x1b[2J" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("value", "reason"),
    [("{}/absent", "Cannot run"), ("false", "ended with status 1"), ("'", "cannot be read")],
)
def test_an_editor_that_fails_is_reported_and_the_app_goes_on(project, monkeypatch, value, reason):
    monkeypatch.setenv("EDITOR", value.format(project))
    app = App.open(project / "logs/trace.json").press("/").type("Linear_1").press("e")
    assert reason in words(app)


def test_the_editor_has_the_real_terminal_and_the_app_takes_it_back(project):
    program = "print('editing', input('\\ntype: ').upper()); input()"
    env = {"EDITOR": shlex.join([sys.executable, "-S", "-c", program])}
    with Terminal(COMMAND, project / "logs/trace.json", env=env) as terminal:
        terminal.wait_for("Ops")
        terminal.send("/train.py", "enter")
        terminal.wait_for("train.py(10): step  python")
        terminal.send("e")
        terminal.wait_for("was not found here")  # The step's own file is missing.
        terminal.send("/Linear_1", "enter")
        terminal.wait_for("likely line 7")
        terminal.send("e")
        terminal.wait_for("type:")
        terminal.send("quiet", "enter")
        terminal.wait_for("editing QUIET")
        terminal.screen.reset()
        terminal.send("enter")
        terminal.wait_for("likely line 7")
        terminal.send("q")
        assert terminal.exit_code() == 0


def test_without_frames_the_editor_key_says_how_to_record_them(tmp_path):
    (tmp_path / "trace.json").write_text(kineto_text(op("aten::mm", 0, 5)))
    assert "with_stack=True" in App.open(tmp_path / "trace.json").press("j", "e").text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("nvim -R", ["nvim", "-R", "+7", "{}"]),
        ("code --wait", ["code", "--wait", "--goto", "{}:7"]),
        ("hx", ["hx", "{}:7"]),
        ("", ["vi", "+7", "{}"]),
    ],
)
def test_each_editor_is_told_the_line_in_its_own_way(tmp_path, monkeypatch, value, expected):
    monkeypatch.setenv("EDITOR", value)
    monkeypatch.delenv("VISUAL", raising=False)
    assert editor.command(tmp_path, 7) == [each.format(tmp_path) for each in expected]
