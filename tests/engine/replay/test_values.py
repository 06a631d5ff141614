"""Given the model's own inputs, a replay computes what the model did."""

import torch
from torch import nn
from torch.nn import functional as F

from et_engine.model.scope import Scope
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Settings, tensors_in
from et_engine.replay.selection import of_scope
from et_engine.replay.worker.rehearsal import Rehearsal
from samples.train import Transformer
from tests.build import open_rank


@torch.no_grad()
def replayed(paths, given):
    """One timed pass on these tensors, which those of one shape must reach in the order given.

    Returns the last op's result, and what the pass left in each of the tensors.
    """
    (share,) = of_scope(open_rank(*paths), Scope()).shares
    work = plan(draft(share, Settings(), [], []))
    buffers, waiting = {}, dict(enumerate(given))
    for tensor in (tensor for call in work.calls for tensor in tensors_in(call.args)):
        if tensor.slot is None and tensor.buffer not in buffers.values():
            at = next(at for at, real in waiting.items() if list(real.shape) == tensor.shape)
            buffers[at] = tensor.buffer
            work.buffers[tensor.buffer].data = waiting.pop(at).flatten().tolist()
    assert not waiting
    rehearsal = Rehearsal(work, torch.device("cpu"))
    program = rehearsal.run(lambda report: None)
    assert {(outcome.status, outcome.reason) for outcome in rehearsal.outcomes} == {("ran", "")}
    last, results = program.steps[-1], []
    callee = last.callee
    last.callee = lambda *args, **keywords: results.append(callee(*args, **keywords))
    program.inputs.restore()
    program.run()
    slots = [program.inputs.storages[buffers[at]].slot for at in range(len(given))]
    return results[0], [program.inputs.slots[slot] for slot in slots]


def test_a_transformer_gives_the_same_logits(record):
    torch.manual_seed(0)
    model = Transformer(words=50, width=16, heads=2, layers=2)
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    tokens = torch.randint(50, (3, 7))
    logits, _ = replayed(record(lambda: model(tokens)), [tokens, *model.parameters()])
    torch.testing.assert_close(logits, model(tokens))


def test_forward_backward_and_optimizer_give_the_same_weights(record):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25, foreach=True)
    images, wanted = torch.randn(4, 2, 6, 6), torch.randn(4, 5)
    before = [parameter.detach().clone() for parameter in model.parameters()]

    def step():
        F.mse_loss(model(images), wanted).backward()
        optimizer.step()

    _, after = replayed(record(step), [*before, images, wanted])
    for old, ours, real in zip(before, after, model.parameters(), strict=False):
        assert not torch.equal(old, real)
        torch.testing.assert_close(ours, real.flatten())


def test_views_keep_their_strides_offsets_and_aliasing(record):
    base = torch.arange(24.0).reshape(4, 6)
    start, column, corner = base.clone(), base[:, 2], base[1:, 1:].t()

    def work():
        base.neg_()
        column.fill_(7)  # Both views were made before the recording.
        return corner.cumsum(1)

    paths = record(work)
    result, (left,) = replayed(paths, [start])
    torch.testing.assert_close(left, base.flatten())
    torch.testing.assert_close(result, corner.cumsum(1))
