"""A job of 65 ranks is converted and validated as a small one is."""

import json

import networkx
import pyarrow.parquet
import pytest

from tests.build import annotation, kernel, kineto_text, launch, op, run, run_json, step

RANKS = 65
NODES = 8
"""A process, its thread, a step, an op, a launch, its kernel, a device and its stream."""
US = 1000


def write_job(folder, last=None):
    """Rank r's clock starts r µs late, and its op takes 100 + r µs. `last` replaces rank 64."""
    folder.mkdir()
    for rank in range(RANKS):
        events = [step(1, 0, 500 * US), op("work", 10 * US, (100 + rank) * US)]
        events += [launch(20 * US, 5 * US, 1), kernel("gemm", 30 * US, 40 * US, 1)]
        text = kineto_text(
            *(last if last and rank == RANKS - 1 else events),
            distributedInfo={"rank": rank, "world_size": RANKS},
            baseTimeNanoseconds=10**18 + rank * US,
        )
        (folder / f"rank-{rank}.json").write_text(text)
    return folder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("many") / "job")


@pytest.fixture
def convert(job, tmp_path):
    def written(to, *flags):
        run_json("convert", job, "--to", to, "-o", tmp_path / "out", *flags)
        [path] = tmp_path.iterdir()
        return path

    return written


def test_parquet_is_one_table_with_the_jobs_ids_tracks_and_clock(convert):
    rows = pyarrow.parquet.read_table(convert("parquet")).to_pylist()
    assert [row["id"] for row in rows] == list(range(RANKS * NODES))
    keys = ("rank", "parent", "track", "start_ns", "dur_ns")
    assert [tuple(map(row.get, keys)) for row in rows if row["name"] == "work"] == [
        (rank, NODES * rank + 2, 2 * rank, (10 + rank) * US, (100 + rank) * US)
        for rank in range(RANKS)
    ]


def test_a_chrome_slice_keeps_ranks_and_their_arrows_apart(convert):
    whole = json.loads(convert("chrome", "--step", 1).read_text())
    events = whole["traceEvents"]
    assert [(e["pid"], e["ts"]) for e in events if e["name"] == "gemm"] == [
        (f"[rank{rank}] 0", 30 + rank) for rank in range(RANKS)
    ]
    assert len({e["id"] for e in events if e["ph"] == "s"}) == RANKS
    assert (whole["baseTimeNanoseconds"], "distributedInfo" in whole) == (10**18, False)


def test_a_graph_has_a_tree_for_each_process_and_device(convert):
    graph = networkx.read_graphml(convert("graphml"))
    assert networkx.number_weakly_connected_components(graph) == 2 * RANKS
    assert all(graph.nodes[a]["rank"] == graph.nodes[b]["rank"] for a, b in graph.edges)


def test_a_node_is_named_by_the_jobs_id(convert):
    text = convert("dot", "--node", 64 * NODES + 3).read_text()
    assert 'n515 [label="work\\n164 µs"' in text
    assert ("n515 -> n516" in text, text.count("->")) == (True, 2)


def test_stacks_cover_every_rank(convert):
    lines = convert("collapsed").read_text().splitlines()
    assert [line for line in lines if ";work " in line] == [
        f"rank {rank};thread 100;ProfilerStep#1;work {(95 + rank) * US}" for rank in range(RANKS)
    ]


@pytest.mark.parametrize(("to", "suffix"), [("chakra", "et"), ("et+", "json")])
def test_chakras_formats_have_a_file_for_each_rank(to, suffix, job, tmp_path):
    run_json("convert", job, "--to", to, "-o", tmp_path / "run")
    assert {path.name for path in tmp_path.iterdir()} == {f"run.{n}.{suffix}" for n in range(RANKS)}


@pytest.mark.parametrize("scope", [("--step", 1), ("--annotation", "work")])
def test_a_scope_that_the_last_rank_lacks_leaves_no_file(scope, tmp_path):
    job = write_job(tmp_path / "job", [annotation("other", 0, US)])
    result = run("convert", job, "--to", "chakra", "-o", tmp_path / "run", *scope)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [job])
    assert "rank 64" in result.stderr.lower()


def test_validate_finds_a_fault_in_the_last_rank_and_gives_the_jobs_id(tmp_path):
    job = write_job(tmp_path / "job", [launch(0, US, 1), kernel("lost", 9 * US, US, 2)])
    [problem] = json.loads(run("validate", job, "--json").stdout)["problems"]
    # Before it come a process, its thread, the launch, a device and its stream.
    assert f"at id {64 * NODES + 5}, 'lost' on rank 64" in problem
