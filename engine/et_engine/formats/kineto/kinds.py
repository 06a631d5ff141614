"""What a Kineto event is, from its category and name."""

from et_engine.build.events import Label
from et_engine.model.categories import (
    ANNOTATION_CATEGORY,
    GRAPH_CATEGORY,
    KERNEL_CATEGORY,
    OP_CATEGORY,
    OVERHEAD_CATEGORY,
    STEP_NAME,
)
from et_engine.model.schema import Kind

_OLD_SPELLINGS = {
    "": OP_CATEGORY,  # Builds without Kineto write no category.
    "Operator": OP_CATEGORY,
    "Runtime": "cuda_runtime",
    "Kernel": KERNEL_CATEGORY,
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
}
_KINDS = {
    OP_CATEGORY: Kind.OP,
    "hpu_op": Kind.OP,
    ANNOTATION_CATEGORY: Kind.ANNOTATION,
    GRAPH_CATEGORY: Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "cuda_sync": Kind.WAIT,
    "xpu_scope_profiler": Kind.MARKER,
    OVERHEAD_CATEGORY: Kind.OVERHEAD,
    "gpu_user_annotation": Kind.MARKER,
    "cuda_profiler_range": Kind.RANGE,
}
_XPU_SYNCS = ("urEventWait", "urQueueFinish", "piEventsWait", "piQueueFinish")


def classify(category: str, name: str) -> tuple[str, Kind]:
    """The category in today's spelling, and the kind of node."""
    # Old traces file the profiler's steps among the ops.
    is_step = STEP_NAME.fullmatch(name) is not None
    if category in _OLD_SPELLINGS:
        category = ANNOTATION_CATEGORY if is_step else _OLD_SPELLINGS[category]
    if is_step and category in (OP_CATEGORY, ANNOTATION_CATEGORY):
        return category, Kind.ANNOTATION
    return category, _kind(category, name)


def classify_label(label: Label) -> tuple[str, Kind]:
    return classify(label.category, label.name)


def _kind(category: str, name: str) -> Kind:
    if category == KERNEL_CATEGORY:
        return _kernel_kind(name)
    if category == "python_function":
        return Kind.MODULE if name.startswith("nn.Module: ") else Kind.PYTHON
    if category.endswith(("_runtime", "_driver")):
        return Kind.SYNC if "synchronize" in name.lower() or name in _XPU_SYNCS else Kind.LAUNCH
    if category == "mtia_ccp_events":
        return Kind.WAIT if name in ("event_wait", "event_record") else Kind.ACCEL
    return _KINDS.get(category, Kind.OTHER)


def _kernel_kind(name: str) -> Kind:
    if name.startswith(("MEMORY_COPY_", "__amd_rocclr_copyBuffer")):
        return Kind.MEMCPY
    if name.startswith("__amd_rocclr_fillBuffer"):
        return Kind.MEMSET
    return Kind.KERNEL
