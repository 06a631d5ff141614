"""Integer inputs that torch's observer saved, faults and all."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from et_engine import Scope
from et_engine.job.opening import open_job
from et_engine.replay import selection
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Settings
from et_engine.replay.worker.program import resolve
from et_engine.replay.worker.rehearsal import Rehearsal
from tests.build import et_roots, et_text, node, tensor
from tests.engine.replay.ets import call


def indices_given(paths):
    """The second argument of each op as it is replayed, and the op's reason."""
    job = open_job(paths)
    chosen = selection.of_job(job, Scope()).within(job)
    work = plan(draft(chosen.shares[0], Settings(), [], chosen.files[0]))
    program = Rehearsal(work, torch.device("cpu")).run(lambda report: None)
    slots = program.inputs.slots
    return [(resolve(s.args[1], slots), work.calls[s.call].reason) for s in program.steps]


def test_indices_after_a_whole_dimension_go_to_their_own_argument(record):
    x, rows, columns = torch.ones(2, 6, 500), torch.tensor([5, 0]), torch.tensor([499, 30])
    (((none, first, second), _),) = indices_given(record(lambda: x[:, rows, columns], indices=True))
    assert (none, first.tolist(), second.tolist()) == (None, [5, 0], [499, 30])


def test_a_view_gets_its_own_values_or_else_valid_ones_and_says_so(record):
    table, tokens = torch.ones(300, 2), torch.arange(200, 248)
    whole = [tokens[:6].view(2, 3).t(), tokens[:2].expand(2, 2)]
    cut = [tokens[3:9], tokens[24:30], tokens[::8]]
    given = indices_given(
        record(lambda: [F.embedding(v, table) for v in whole + cut], indices=True)
    )
    assert [(ours.tolist(), reason) for ours, reason in given[:2]] == [
        ([[200, 203], [201, 204], [202, 205]], ""),
        ([[200, 201], [200, 201]], ""),
    ]
    for (ours, reason), real in zip(given[2:], cut, strict=True):
        assert ours.shape == real.shape and 0 <= ours.min() <= ours.max() < 300
        assert reason.startswith("approximate") and reason.endswith("made up")


@pytest.mark.parametrize(
    ("ranges", "low", "high", "ending"),
    [('{"1":[40,42]}', 40, 42, "range is kept"), ("", 0, 49, "made up")],
)
def test_the_wrong_dump_of_a_slice_is_never_used(tmp_path, ranges, low, high, ending):
    rows = tensor(2, [3], offset=8, dtype="long", itemsize=8)
    name, rest = call("aten::embedding", tensor(1, [50, 2]), rows, -1, False, False)
    entry = node(100, name, 2, tensor_range=ranges, **rest)
    (tmp_path / "et.json").write_text(et_text(entry, *et_roots()))
    (tmp_path / "et_resources").mkdir()
    np.array([7, 7, 7], np.int64).tofile(tmp_path / "et_resources" / "nid_100_tid_1.dat")
    ((ours, reason),) = indices_given([tmp_path / "et.json"])
    assert low <= ours.min() <= ours.max() <= high and ours.tolist() != [7, 7, 7]
    assert reason.endswith(ending)


def test_a_slice_on_a_gpu_was_copied_before_it_was_saved(tmp_path):
    rows = tensor(2, [3], offset=5, dtype="long", itemsize=8, device="cuda:0")
    name, rest = call("aten::embedding", tensor(1, [9, 2]), rows, -1, False, False)
    (tmp_path / "et.json").write_text(et_text(node(100, name, 2, **rest), *et_roots()))
    (tmp_path / "et_resources").mkdir()
    np.array([8, 0, 4], np.int64).tofile(tmp_path / "et_resources" / "nid_100_tid_1.dat")
    ((ours, _),) = indices_given([tmp_path / "et.json"])
    assert ours.tolist() == [8, 0, 4]
