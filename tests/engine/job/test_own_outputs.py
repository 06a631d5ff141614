"""What et-tui writes beside a trace changes nothing in how the folder opens."""

import json
import shutil

import pytest

import et_engine
from tests.build import kineto_text, op, run, saved

EXPORTS = {
    "a-overlay.json": ("critical-path", "--step", 1, "--overlay"),
    "a-slice.json": ("convert", "--rank", 1, "--step", 1, "--to", "chrome", "-o"),
    "a-plus.json": ("convert", "--to", "et+", "-o"),
    "a-workload": ("convert", "--to", "chakra", "-o"),
    "path.zip": ("critical-path", "--step", 1, "--save"),
    "report.md": ("report", "-o"),
    "report.html": ("report", "-o"),
    "nodes.parquet": ("convert", "--to", "parquet", "-o"),
    "graph.txt": ("convert", "--rank", 0, "--step", 1, "--to", "dot", "-o"),
    "graph.xml": ("convert", "--rank", 0, "--step", 1, "--to", "graphml", "-o"),
    "stacks.txt": ("convert", "--to", "collapsed", "-o"),
}


def marked(kind, *events, **header):
    return kineto_text(*events, et_tui={"export": kind}, **header)


def test_a_folder_opens_as_before_with_every_export_in_it(samples, tmp_path):
    folder = shutil.copytree(samples / "ddp", tmp_path / "job")
    before = et_engine.load(folder).nodes
    (folder / "below").mkdir()
    for name, (command, *options) in [*EXPORTS.items(), ("below/o.json", EXPORTS["a-slice.json"])]:
        result = run(command, folder, *options, folder / name)
        assert result.exit_code == 0, result.stderr
    (folder / "rank-0.csv").write_text(run("hotspots", folder, "--csv").stdout)
    files = sorted(path for path in folder.iterdir() if path.is_file())
    for given in ([folder], files, [*files, folder / "below"]):
        trace = et_engine.load(*given, strict=True)
        assert (trace.nodes.equals(before), trace.warnings) == (True, [])
    assert et_engine.load(folder / "a-overlay.json").kind == "kineto"
    assert et_engine.load(folder / "below").ranks == [1]
    assert et_engine.load(*folder.glob("a-workload*")).ranks == [0, 1]


def test_an_export_above_the_traces_does_not_stand_in_for_them():
    export = saved(marked("slice", op("cut", 0, 5)))
    (export.parent / "run").mkdir()
    (export.parent / "run" / "t.json").write_text(kineto_text(op("whole", 0, 9)))
    trace = et_engine.load(export.parent)
    assert (trace.nodes.filter(kind="op")["name"].to_list(), trace.warnings) == (["whole"], [])


@pytest.mark.parametrize(("kind", "warnings"), [("replay_profile", 0), ("slice", 1)])
def test_the_export_of_another_process_becomes_no_rank(kind, warnings):
    path = saved(kineto_text(op("whole", 0, 9)))
    stray = marked(kind, op("other", 0, 5, pid=7), distributedInfo={"rank": 3})
    (path.parent / "a.json").write_text(stray)
    trace = et_engine.load(path.parent)
    assert (trace.ranks, len(trace.warnings)) == ([0], warnings)


def test_a_report_is_still_no_trace_and_other_files_are_still_named():
    report = saved("# A report", "report.md")
    assert run("summary", report).exit_code == run("summary", report.parent).exit_code == 2
    (report.parent / "t.json").write_text(kineto_text(op("whole", 0, 9)))
    (report.parent / "config.json").write_text(json.dumps({"lr": 1}))
    warnings = et_engine.load(report.parent).warnings
    assert warnings == ["Left out: config.json is not a PyTorch trace."]
