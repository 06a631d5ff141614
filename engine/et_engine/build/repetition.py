"""Find the steps of a trace that marks none, from what repeats in it.

A wrong step is worse than none, and the layers of one forward pass repeat too. So each rule asks
that the repetition accounts for the whole trace.
"""

import re

import numpy as np

from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.build.step_spans import StepSpans, ends_of, in_order, moments, named, outermost
from et_engine.build.tree import ArrangedTree
from et_engine.model.generation import EMBEDDING
from et_engine.model.schema import Kind, among
from et_engine.model.tracks import StepsBy

_FEWEST_REPEATS = 3
_FEWEST_KERNEL_NAMES = 3
_MOST_OPTIMIZERS = 4
_LEAST_COVERED = 0.8
_NEARLY_ALL = 0.9
_OPTIMIZER = "Optimizer.step#"
_BACKWARD = "autograd::engine::evaluate_function"
_CHOOSES_TOKEN = ("aten::argmax", "aten::multinomial")
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
# Torch's own ranges, which come once for a layer, a bucket or a compiled piece.
_OF_TORCH = re.compile(r"## |(?:nccl|gloo|xccl|hccl):|FSDP|FullySharded|Torch-Compiled|Optimizer\.")
_COUNTED = re.compile(r"(?i)(.*(?:step|iter|iteration|batch)[ _#:=\[(-]*)\d+[\])]?")


def between_optimizer_steps(tree: ArrangedTree) -> StepSpans | None:
    """Each step ends with an optimizer's, and begins where the one before ended."""
    is_op = tree.kind == Kind.OP
    calls = named(tree, is_op | (tree.kind == Kind.ANNOTATION), lambda n: n.startswith(_OPTIMIZER))
    calls = outermost(tree, calls)
    calls = calls[nearest(tree.parent, is_op, tree.parent[calls]) == NONE]  # Not a gradient's hook.
    if len(calls) < 2:
        return None
    calls = in_order(tree, calls[tree.track[calls] == np.bincount(tree.track[calls]).argmax()])
    ops = in_order(tree, np.flatnonzero(is_op))
    began, ends = moments(tree)[ops], ends_of(tree, calls)
    # Several optimizers may follow one backward pass, or take turns as in a GAN.
    backward = np.sort(moments(tree)[named(tree, is_op, lambda n: n.startswith(_BACKWARD))])
    if len(backward):
        is_last = np.append(np.diff(np.searchsorted(backward, ends)) > 0, True)
        calls, ends = calls[is_last], ends[is_last]
    turns = _turns(np.diff(np.searchsorted(began, ends)))
    calls, ends = calls[turns - 1 :: turns], ends[turns - 1 :: turns]
    if len(calls) < 2 or (np.diff(ends) <= 0).any():
        return None
    opened = np.searchsorted(began, moments(tree)[calls[:2]])
    first, second = ops[: opened[0]], ops[np.searchsorted(began, ends[0]) : opened[1]]
    if len(first) < _NEARLY_ALL * len(second):  # The recording began within it.
        return StepSpans(StepsBy.OPTIMIZER, ends[:-1], ends[1:])
    start = moments(tree)[is_op | (tree.kind == Kind.ANNOTATION)].min()
    setup = len(first) - len(second)
    if setup > 0 and len(second) and np.array_equal(tree.name[first[setup:]], tree.name[second]):
        start = began[setup]
    return StepSpans(StepsBy.OPTIMIZER, np.append(start, ends[:-1]), ends)


def _turns(counts: Ints) -> int:
    """How many optimizers take turns, from the ops between each and the next."""
    for turns in range(1, _MOST_OPTIMIZERS + 1):
        later = counts[turns - 1 :]  # An optimizer's first step also sets up its state.
        if len(later) >= 2 * turns and np.array_equal(later[turns:], later[:-turns]):
            return turns
    return 1


def repeated_annotations(tree: ArrangedTree) -> StepSpans | None:
    ids = named(tree, tree.kind == Kind.ANNOTATION, lambda name: not _OF_TORCH.match(name))
    return _repeated(tree, outermost(tree, ids), StepsBy.ANNOTATION)


def repeated_modules(tree: ArrangedTree) -> StepSpans | None:
    """A module's name tells its instance, so the layers of a model do not repeat."""
    ids = outermost(tree, np.flatnonzero(tree.kind == Kind.MODULE))
    return _repeated(tree, ids, StepsBy.MODULE)


def _repeated(tree: ArrangedTree, ids: Ints, by: StepsBy) -> StepSpans | None:
    """One name, or one cycle of names, that repeats on a single thread and holds the work."""
    if len(ids) < _FEWEST_REPEATS:
        return None
    ids = in_order(tree, ids)
    names = _names_without_counts(tree, ids)
    repeats = np.bincount(names)[names] >= _FEWEST_REPEATS
    ids, names = ids[repeats], names[repeats]
    work = np.flatnonzero(among(tree.kind, (Kind.OP, Kind.LAUNCH)))
    if not len(ids) or not len(work):
        return None
    threads = np.unique(tree.track[ids])
    if len(np.unique(names * len(tree.tracks) + tree.track[ids])) > len(np.unique(names)):
        return None  # Threads that do the same side by side have no steps in common.
    work = in_order(tree, work)
    began = moments(tree)[work]

    def covers(spans: StepSpans) -> bool:
        held = np.searchsorted(began, spans.ends) - np.searchsorted(began, spans.starts)
        return bool(held.sum() >= _LEAST_COVERED * len(work))

    length = _cycle(names) if len(threads) == 1 else None
    if length is None:
        commonest = np.argsort(-np.bincount(names), kind="stable")[:_MOST_OPTIMIZERS]
        alone = (StepSpans.of_nodes(by, tree, ids[names == name]) for name in commonest)
        return next(filter(covers, alone), None)
    spans = StepSpans.of_nodes(by, tree, ids)
    if length > 1:
        ends = spans.ends[length - 1 :: length]
        spans = StepSpans(by, spans.starts[::length][: len(ends)], ends)
    if covers(spans):
        return spans
    # The rest of the loop, such as the backward pass, may follow each call.
    firsts = np.searchsorted(began, spans.starts)
    counts = np.diff(firsts)
    if repeats.mean() < _NEARLY_ALL or not counts[-1] or np.ptp(counts) > counts[-1] / 10:
        return None
    end = ends_of(tree, work[firsts[-1] :][: counts[-1]]).max(initial=spans.ends[-1])
    spans = StepSpans(by, spans.starts, np.append(spans.starts[1:], end))
    return spans if covers(spans) else None


def _names_without_counts(tree: ArrangedTree, ids: Ints) -> Ints:
    """A code for each name, which `step 1` and `step 2` share, but not `layer 1` and `layer 2`."""
    codes, which = np.unique(tree.name[ids], return_inverse=True)
    texts = [tree.names[code] for code in codes.tolist()]
    plain = [found[1] if (found := _COUNTED.fullmatch(text)) else text for text in texts]
    known: dict[str, int] = {}
    return np.array([known.setdefault(text, len(known)) for text in plain])[which]


def token_choices(tree: ArrangedTree) -> StepSpans | None:
    """Generation: a step runs from looking up its tokens to the choice of the next."""
    is_op = tree.kind == Kind.OP
    lookups = named(tree, is_op, EMBEDDING.__eq__)
    if len(lookups) < _FEWEST_REPEATS or len(np.unique(tree.track[lookups])) > 1:
        return None
    choices = named(tree, is_op, _CHOOSES_TOKEN.__contains__)
    choices = choices[(tree.track[choices] == tree.track[lookups[0]]) & (choices > lookups[0])]
    firsts = lookups[np.diff(np.searchsorted(choices, lookups), prepend=-1) > 0]
    firsts = firsts[firsts < choices.max(initial=NONE)]
    if len(firsts) < _FEWEST_REPEATS or len(named(tree, is_op, lambda n: n.startswith(_BACKWARD))):
        return None
    lasts = choices[np.append(np.searchsorted(choices, firsts[1:]), len(choices)) - 1]
    spans = StepSpans(StepsBy.TOKENS, moments(tree)[firsts], ends_of(tree, lasts))
    if (spans.starts[1:] < spans.ends[:-1]).any():
        return None
    # Between the steps come many small ops, which test for the end and prepare the next input.
    products = np.sort(moments(tree)[named(tree, is_op, _PRODUCTS.__contains__)])
    held = np.searchsorted(products, spans.ends) - np.searchsorted(products, spans.starts)
    return spans if held.all() and held.sum() >= _LEAST_COVERED * len(products) else None


def runs_of_kernels(tree: ArrangedTree) -> StepSpans | None:
    """The same kernels in the same order, from the trace's first to its last."""
    kernels = np.flatnonzero(among(tree.kind, (Kind.KERNEL, Kind.COMM)))
    if not tree.times:
        return None
    has_call = tree.kind[tree.parent[kernels]] > Kind.STREAM
    calls = kernels = in_order(tree, kernels[has_call] if has_call.any() else kernels)
    if has_call.any():
        kernels = kernels[np.argsort(tree.times.start[tree.parent[kernels]], kind="stable")]
        calls = tree.parent[kernels]
    length = _cycle(tree.name[kernels])
    if length is None or len(np.unique(tree.name[kernels[:length]])) < _FEWEST_KERNEL_NAMES:
        return None
    whole = len(kernels) // length
    edges = np.append(calls[::length], calls[-1])
    if has_call.any():  # A step begins with the outermost op or module around its first launch.
        tops = outermost(
            tree, np.flatnonzero(among(tree.kind, (Kind.MODULE, Kind.OP, Kind.LAUNCH)))
        )
        at = np.searchsorted(tops, edges, "right") - 1
        edges = np.where((at >= 0) & (edges < tops[at] + tree.size[tops[at]]), tops[at], edges)
    bounds = np.append(tree.times.start[edges[:-1]], ends_of(tree, edges[-1:]))[: whole + 1]
    if (np.diff(bounds) <= 0).any():  # They repeat within one op, module or graph.
        return None
    return StepSpans(StepsBy.KERNELS, bounds[:-1], bounds[1:])


def _cycle(codes: Ints) -> int | None:
    """The length of the shortest run whose repeats make up `codes`. The last may be partial."""
    if len(codes) < _FEWEST_REPEATS:
        return None
    text, longest = codes.astype(np.int32).tobytes(), len(codes) // _FEWEST_REPEATS
    length, misaligned = divmod(text.find(text[: -4 * longest], 4), 4)
    if length < 1 or misaligned or not np.array_equal(codes[length:], codes[:-length]):
        return None
    return length
