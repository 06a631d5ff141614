"""The installed command in a real pseudo-terminal."""

import base64
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.build import saved
from tests.pty_terminal import COMMAND, Terminal


def children_of(pid):
    return [
        c for file in Path(f"/proc/{pid}/task").glob("*/children") for c in file.read_text().split()
    ]


def assert_restored(terminal):
    assert terminal.modes() == terminal.modes_before
    for on, off in [(b"?1049h", b"?1049l"), (b"?25l", b"?25h"), (b"?1000h", b"?1000l")]:
        assert terminal.output.rfind(off) > terminal.output.rfind(on)


def test_open_drill_down_replay_and_quit(samples):
    pair = [samples / "cpu.kineto.json.gz", samples / "cpu.et.json.gz"]
    with Terminal(COMMAND, *pair) as terminal:
        terminal.wait_for("ProfilerStep#")
        terminal.send("/", "aten::linear", "enter")
        terminal.wait_for("─ aten::linear  op")
        terminal.send("enter")
        terminal.wait_for("─ aten::matmul  op")
        terminal.send("escape")
        terminal.wait_for("▸ aten::linear")
        terminal.send("r")
        terminal.wait_for("1 of 1 op ran")
        workers = children_of(terminal.process.pid)
        terminal.send("q")
        assert terminal.exit_code() == 0
        assert_restored(terminal)
        assert workers
        assert not any(Path("/proc", pid).exists() for pid in workers)


def test_a_foreign_file_gets_its_reason_after_the_terminal_is_restored():
    with Terminal(COMMAND, saved("hello", "notes.txt")) as terminal:
        assert terminal.exit_code() == 2
        assert_restored(terminal)
        message = terminal.output.rpartition(b"\x1b[?1049l")[2]
        assert b"notes.txt" in message
        assert b"Traceback" not in message


def test_a_crash_exits_1_with_the_terminal_restored():
    script = """
import sys
from et_tui.app import run_screen
from et_tui.toolkit.widgets.view import View
class Broken(View):
    def draw(self, width, height):
        return 1 / 0
sys.exit(run_screen("broken", lambda progress: lambda shell: Broken()))
"""
    with Terminal(sys.executable, "-c", script) as terminal:
        assert terminal.exit_code() == 1
        assert b"ZeroDivisionError" in terminal.output
        assert_restored(terminal)


def test_keys_send_little_and_a_slow_link_skips_frames(samples):
    with Terminal(COMMAND, samples / "cpu.kineto.json.gz") as terminal:
        terminal.wait_for("ProfilerStep#")
        terminal.send("H")
        terminal.wait_for("aten::mm")
        terminal.drain(1)
        for key, most in [("down", 3000), ("down", 3000), ("pagedown", 12_000)]:
            terminal.send(key)
            assert 0 < len(terminal.read(10) + terminal.drain(0.3)) <= most
        assert terminal.drain(0.5) == b""

        terminal.answers, sent = False, b""
        for key in ["pagedown", "pageup"] * 5 + ["end"]:
            terminal.send(key)
            sent += terminal.drain(0.03)
        frames = sent.count(b"\x1b[6n")
        assert 0 < frames < 5
        terminal.answers = True
        terminal.answer(frames)
        last = re.search(r"\d+/(\d+) ─$", terminal.text, re.MULTILINE)[1]
        terminal.wait_for(f"{last}/{last}")


def test_plain_terminals_resizing_copying_and_a_dropped_connection(training):
    with Terminal(COMMAND, training, env={"LC_ALL": "C", "NO_COLOR": "1"}) as terminal:
        terminal.wait_for("v forward")
        terminal.send("home", "down", "y")
        terminal.wait_for("Copied")
        assert b"\x1b]52;c;" + base64.b64encode(b"ProfilerStep#3") in terminal.output
        terminal.resize(80, 24)
        terminal.send("down")
        terminal.wait_for("q quit")
        terminal.drain()
        assert terminal.text.splitlines()[23].endswith("q quit")
        assert terminal.output.isascii()
        assert not re.search(rb"\x1b\[(\d+;)*[349][0-8](;\d+)*m", terminal.output)
        terminal.hang_up()
        assert terminal.process.wait(30) != 0


def test_a_hang_up_ends_the_app_even_if_its_shell_ignores_them(training):
    with Terminal("sh", "-c", 'trap "" HUP; exec "$@"', "sh", COMMAND, training) as terminal:
        terminal.wait_for("forward")
        terminal.hang_up()
        assert terminal.process.wait(30) != 0


def test_a_hang_up_ends_the_app_even_if_its_clean_up_is_stuck():
    script = """
import time
import et_tui.app
from et_tui.toolkit.widgets.page import Page
def screen(shell):
    shell.at_exit.callback(time.sleep, 600)
    return Page(lambda width: [["ready"]])
et_tui.app._SECONDS_TO_LEAVE = 1
et_tui.app.run_screen("stuck", lambda progress: screen)
"""
    with Terminal(sys.executable, "-c", script) as terminal:
        terminal.wait_for("ready")
        terminal.hang_up()
        assert terminal.process.wait(30) == -signal.SIGALRM


def test_under_tmux_a_copy_goes_through_tmux(training, tmp_path):
    tmux = tmp_path / "tmux"
    tmux.write_text('#!/bin/sh\n(echo "$@"; cat) > "$0.got"\n')
    tmux.chmod(0o755)
    env = {"TMUX": "on", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Terminal(COMMAND, training, env=env) as terminal:
        terminal.wait_for("forward")
        terminal.send("home", "down", "y")
        terminal.wait_for("Copied")
    assert (tmp_path / "tmux.got").read_text() == "load-buffer -w -\nProfilerStep#3"


def test_the_first_picture_does_not_wait_for_the_heavy_imports():
    script = "import sys, et_tui.app; print({'numpy', 'polars', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_ctrl_z_gives_the_terminal_back_and_resuming_redraws(training):
    with Terminal(COMMAND, training) as terminal:
        terminal.wait_for("forward")
        terminal.drain(0.5)
        terminal.send("ctrl+z")
        while not os.waitpid(terminal.process.pid, os.WUNTRACED | os.WNOHANG)[0]:
            terminal.read(0.05)
        terminal.drain()
        assert_restored(terminal)
        assert "training.json" not in terminal.text
        terminal.process.send_signal(signal.SIGCONT)
        terminal.wait_for("training.json")
        terminal.send("ctrl+c")
        assert terminal.exit_code() == 0


def test_a_trace_can_be_piped_in_with_stderr_thrown_away(training):
    with Terminal("sh", "-c", 'cat "$1" | "$0" - 2>/dev/null', COMMAND, training) as terminal:
        terminal.wait_for("forward")
        terminal.send("q")
        assert terminal.exit_code() == 0


def test_two_quick_resizes_that_end_at_the_same_size_draw_the_screen_again(training):
    with Terminal(COMMAND, training) as terminal:
        terminal.wait_for("forward")
        terminal.drain(0.5)
        terminal.process.send_signal(signal.SIGSTOP)  # So that it sees only the last size.
        terminal.resize(60, 10)
        terminal.resize(100, 30)
        terminal.forget()
        terminal.screen.reset()  # A terminal may drop all that it showed.
        terminal.process.send_signal(signal.SIGCONT)
        terminal.wait_for("forward", timeout=10)
        terminal.wait_for("q quit", timeout=10)
