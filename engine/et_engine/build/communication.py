"""Tell the kernels that communicate from those that compute.

A kernel communicates if the user says so, if the file gives it a collective's metadata, if a
collective's own op launched it, or if its name is in the table below. The copies and casts that
prepare a collective's buffers stay compute.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.text import without_anonymous
from et_engine.build.tree import ArrangedTree, Put
from et_engine.model.collective_names import ON_DEVICE, PARAMS
from et_engine.model.schema import Kind, among

# These are searched for in a function's name, as `_words` gives it. \d+ is for mangled names.
_KERNELS = {
    "NCCL, RCCL, MSCCL, oneCCL, HCCL": r"nccl|rccl|msccl|one_?ccl|xccl|hccl|^hcom_",
    "HCCL on the vector cores": r"^aiv_(kernel$|broadcast|reduce|scatter)",
    "oneCCL's reductions": r"^reduce_((single_)?local_(in|outof)place|monolithic)_kernel",
    "NVSHMEM, rocSHMEM": r"nvshmem|rocshmem"
    r"|(barrier|sync|broadcast|collect|rdxn|reduce|reducescatter)(_all)?_on_stream_kernel",
    "DeepEP": r"(deep_ep|intranode|internode|internode_ll)(::|\d+)(\w+::)*"
    r"(cached_|hybrid_)?(notify|dispatch|combine|barrier|clean_low_latency)"
    r"(?!\w*(layout|epilogue|prologue))",
    "HybridEP": r"hybrid_ep(::|\d+)(dispatch|combine|device_sync)_kernel",
    "MoRI": r"(?<![a-z])ep_(dispatch|combine)_(intra_node|inter_node|low_latency)",
    "Ascend's expert parallelism": r"moe_distribute_(dispatch|combine)",
    "symmetric memory": r"multimem_|symmetric_memory::\w*(barrier|signal)",
    "vLLM, SGLang, AITER": r"cross_device_reduce|quickreduce(::|\d)",
    "TensorRT-LLM, FlashInfer, pplx": r"a2_?a_?(dispatch|combine)",
    "Transformer Engine": r"userbuffers_",
    "any library": r"(?<![a-z])all_?(reduce|gather|to_?all)|(^|::|\d|shot_)reduce_?scatter",
}
_KERNEL = re.compile("|".join(_KERNELS.values()))
_ONLY_NAMED_AFTER = re.compile(
    r"^triton_(poi|red|per|tem|for)_|at::native|gemm|mat_?mul|copy|(block|warp)_all_?reduce"
)
"""Inductor names a kernel after the ops around it, and a reduction within a block is local."""
_COMPUTES = re.compile(
    r"^triton_|at::|gemm|mat_?mul|cutlass|cublas|cudnn|nvjet|^cijk|elementwise|copy|(?<!broad)cast"
    r"|convert|flatten|(?<![a-z])(cat|fill|(un)?pack|scale)(?![a-z])|permute|transpose|norm|quant"
)
_COLLECTIVE_OP = re.compile(
    r"^c10d::|^symm_mem::\w*(broadcast|barrier|put|get)"
    r"|^(?!autograd)\w+::\w*((?<![a-z])all_?(reduce|gather|to_?all)|reduce_?scatter)"
)
_TAKES_A_COMMUNICATOR = re.compile(r"ncclDevComm|mscclpp::")
_ARGUMENTS = re.compile(r"[<(]")
_CAPITAL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def mark(tree: ArrangedTree, put: Put) -> ArrangedTree:
    """Give `Kind.COMM` to the device events that communicate."""
    for glob in put.options.comm:
        work = np.flatnonzero(among(tree.kind, (Kind.KERNEL, Kind.COMM, Kind.MEMCPY, Kind.ACCEL)))
        if len(fitting := work[_named(tree, work, partial(_fits, glob))]):
            tree.kind[fitting] = Kind.COMM
            put.used_globs.add(glob)
    kernels = np.flatnonzero(tree.kind == Kind.KERNEL)
    tree.kind[kernels[_named(tree, kernels, _is_in_table)]] = Kind.COMM
    unsure = kernels[_named(tree, kernels, needs_evidence)]
    if len(unsure):
        op = nearest(tree.parent, tree.kind == Kind.OP, unsure)
        unsure, op = unsure[op != NONE], op[op != NONE]
        tree.kind[unsure[_named(tree, op, _is_collective_op)]] = Kind.COMM
    return tree


def needs_evidence(kernel: str) -> bool:
    """Whether a kernel's name leaves it open if it computes or communicates."""
    return not (_COMPUTES.search(_words(kernel)) or _is_in_table(kernel))


def _is_in_table(kernel: str) -> bool:
    words = _words(kernel)
    if words.startswith("nccl") or _TAKES_A_COMMUNICATOR.search(kernel):
        return True
    return bool(_KERNEL.search(words) and not _ONLY_NAMED_AFTER.search(words))


def _is_collective_op(op: str) -> bool:
    if op == PARAMS or op.startswith(ON_DEVICE):
        return True
    words = _words(op)
    return bool(_COLLECTIVE_OP.search(words) and not _COMPUTES.search(words))


def _fits(glob: str, kernel: str) -> bool:
    function = _function(kernel)
    names = kernel, function, function.rpartition("::")[2]
    return any(name == glob or fnmatchcase(name, glob) for name in names)


def _function(name: str) -> str:
    """With its namespaces, and without its arguments, whose types say little of what it does."""
    bare = without_anonymous(name).removeprefix("void ")
    return _ARGUMENTS.split(bare, maxsplit=1)[0].strip()


def _words(name: str) -> str:
    """`oneShotAllReduce<T>` is `one_shot_all_reduce`."""
    return _CAPITAL.sub("_", _function(name)[:300]).lower()


def _named(tree: ArrangedTree, ids: Ints, fits: Callable[[str], bool]) -> Mask:
    """Which of these nodes have a name that fits. Each name is tried once."""
    codes, table = tree.name[ids], np.zeros(len(tree.names), np.bool_)
    table[codes] = True
    for code in np.flatnonzero(table).tolist():
        table[code] = fits(tree.names[code])
    return table.take(codes)
