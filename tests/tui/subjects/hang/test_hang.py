import gzip
import pickle
import shutil
from pathlib import Path

import pytest

from tests.build import kineto_text, op, run, run_json
from tests.drive import App
from tests.flight import asleep, programs, save

STACKS = """Current thread 0x01 (most recent call first):
  File "watch.py", line 3 in dump

Thread 0x02 (most recent call first):
  File "data.py", line 41 in load\x1b[31m
  File "train.py", line 12 in <module>
"""


@pytest.fixture
def folder(tmp_path):
    """Four replicas, of which rank 2 sleeps before its second all_reduce of gradients."""
    (folder := tmp_path / "dumps").mkdir()
    (folder / "rank-2.stacks.txt").write_text(STACKS)
    return save(asleep(programs(4, 1, 1), 2, 2), folder)


def test_the_json_has_the_culprits_and_each_ranks_waits(folder):
    result = run_json("hang", folder)
    assert result["culprits"] == [2]
    assert [(row["rank"], row["state"], row["waits_for"]) for row in result["rows"]] == [
        (0, "waiting", [2]),
        (1, "waiting", [2]),
        (2, "never_arrived", []),
        (3, "waiting", [2]),
    ]
    assert run_json(folder) == result


def test_the_text_says_why_and_folds_the_victims(folder):
    result = run(folder)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "Rank 2 never arrived at all_reduce #2 in DATA (group 1)." in result.stdout
    assert "0, 1, 3  waiting" in result.stdout
    assert "data.py:41 in load\\x1b[31m" in result.stdout
    assert "watch.py" not in result.stdout


def test_pickles_open_compressed_and_in_an_archive(tmp_path):
    (folder := tmp_path / "dumps").mkdir()
    for path in list(save(asleep(programs(4, 1, 1), 2, 2), folder, as_json=False).iterdir()):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    archive = shutil.make_archive(tmp_path / "job", "gztar", folder)
    assert run_json("hang", folder)["culprits"] == run_json("hang", archive)["culprits"] == [2]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (pickle.dumps({"entries": [Path()]}, 2), "names a class"),
        (pickle.dumps({"entries": [1] * 50}, 2)[:-20], "cut off"),
        (pickle.dumps({"entries": [1]}, 2), "damaged"),
        (b'{"entries": [{"profiling_name": "nccl:al', "cut off"),
    ],
)
def test_a_bad_dump_is_one_line_and_exit_2(tmp_path, content, why):
    (path := tmp_path / "dump_0").write_bytes(content)
    for arguments in (["hang", path], ["hang", tmp_path], [path]):
        result = run(*arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert why in result.stderr


def test_one_damaged_dump_is_a_warning_unless_strict(folder):
    (folder / "rank-3.flight.json").write_text("")
    result = run("hang", folder)
    assert "Rank 2 of 4" in result.stdout
    assert "rank-3.flight.json is empty" in result.stderr
    assert run("hang", folder, "--strict").exit_code == 2


def test_gloos_last_rank_is_missed_once_the_world_size_is_known(tmp_path):
    by_rank = asleep(programs(2, 1, 1), 1, 2, backend="gloo")
    save({0: by_rank[0]}, tmp_path)
    assert "--world-size" in run("hang", tmp_path).stdout
    assert run_json("hang", tmp_path, "--world-size", 2)["culprits"] == [1]
    (tmp_path / "rank-1.stacks.txt").touch()
    assert run_json("hang", tmp_path)["culprits"] == [1]


def test_the_screen_unfolds_a_row_and_shows_stacks(folder):
    app = App.open(folder, size=(80, 24))
    assert "Rank 2 of 4 holds up the job." in app.text
    assert "train.py:12 in <module>" in app.text
    app.press("down", "enter")
    assert app.text.count("waiting  ") == 3
    app.press("escape")
    assert "0, 1, 3" in app.text


def test_dumps_beside_a_trace_add_a_tab_and_no_warning(folder):
    (folder / "rank-0.kineto.json").write_text(kineto_text(op("aten::mm", 0, 5)))
    assert run("hotspots", folder, "--strict").stderr == ""
    app = App.open(folder)
    app.press("P")
    assert "never arrived" in app.text


@pytest.mark.parametrize(("job", "culprits"), [("lock_gil", [9, 14]), ("gpu_error", [12, 14])])
def test_public_jobs(shared, job, culprits):
    assert run_json("hang", shared / "flight" / job)["culprits"] == culprits
