"""Follow ops through memory, one after another, noting who last wrote what each one reads."""

from dataclasses import dataclass, field
from typing import NamedTuple

from et_engine.analysis.dataflow.effects import Effects, effects_of, is_triton
from et_engine.analysis.dataflow.regions import Region, region_of, visible
from et_engine.analysis.dataflow.views import TensorView, views_in
from et_engine.model.et_values import EtNode


class Write(NamedTuple):
    turn: int
    """The op's place in the order of running."""
    region: Region


@dataclass
class TrackedBuffer:
    """One allocation: a storage id from when it is handed out until it is handed out again."""

    largest: TensorView
    made: int | None
    """The turn of the op that allocated it; None if that was not recorded."""
    first: int
    last: int
    number: int | None = None
    """None while it may be only a temporary of the op that made it."""
    nbytes: int = 0
    reads: int = 0
    writes: int = 0
    has_content: bool = False
    live: list[Write] = field(default_factory=list)
    """The writes that may still be seen, oldest first."""
    layouts: set[tuple[str, int, int]] = field(default_factory=set)
    view_makers: dict[TensorView, int] = field(default_factory=dict)

    def could_hold(self, view: TensorView) -> bool:
        """Memory is also allocated outside any op, so a known storage id may be a new tensor."""
        if self.made is None:  # Its views may have been made before the trace began.
            return view.dtype == self.largest.dtype or _layout(view) in self.layouts
        return _layout(view) in self.layouts

    def touch(self, view: TensorView, turn: int) -> Region:
        region = region_of(view)
        if view.strides is None and self.made is not None and self.nbytes:
            # With no strides, an expanded view would seem to reach past its allocation.
            region = region._replace(stop=max(region.start + 1, min(region.stop, self.nbytes)))
        if region.stop > self.nbytes:
            self.nbytes = region.stop
        if view.numel > self.largest.numel and view.strides and 0 not in view.strides:
            self.largest = view
        self.layouts.add(_layout(view))
        self.last = turn
        return region

    def sources(self, view: TensorView, region: Region) -> list[int]:
        """The op that made this view, if one did, and those that wrote its bytes since."""
        maker = self.view_makers.get(view, -1)
        since = [write for write in self.live if write.turn > maker]
        turns = {since[at].turn for at in visible(region, [write.region for write in since])}
        return sorted(turns | {maker} - {-1})

    def write(self, region: Region, turn: int) -> None:
        kept = [Write(old.turn, rest) for old in self.live for rest in old.region.without(region)]
        self.live = [*kept, Write(turn, region)]


class BufferUse(NamedTuple):
    """One op's use of one buffer. A read with several producers is one `BufferUse` for each."""

    turn: int
    buffer: int
    access: str
    """`make`, `read`, `view` or `write`."""
    position: int | None
    """Among the op's arguments."""
    label: str
    producer: int | None = None


class StorageTracker:
    """Give it the ops in the order that they began."""

    def __init__(self) -> None:
        self.buffers: list[TrackedBuffer] = []
        self.uses: list[BufferUse] = []
        self._at: dict[tuple[int, str], TrackedBuffer] = {}

    def forget(self) -> None:
        """Begin another recording, whose ids have nothing to do with those so far."""
        self._at.clear()

    def run(self, turn: int, op: EtNode, inner: list[TensorView]) -> None:
        """`inner` has the outputs of the ops that `op` called."""
        inputs, outputs = views_in(op.inputs), views_in(op.outputs)
        effects = self._triton_effects(inputs) if is_triton(op) else effects_of(op)
        written = effects.updated | effects.overwritten
        given = {view.storage for _, view in inputs}
        made = [view for _, view in outputs if view.storage not in given]
        aliases = [view for _, view in outputs if view.storage in given]
        only_views = bool(aliases) and not made and not written
        writes = []
        for position, view in inputs:
            if position not in written and _is_number_like(view) and not self._known(view):
                continue
            buffer = self._buffer_of(view, turn)
            region = buffer.touch(view, turn)
            if position in written:
                writes.append((position, view, buffer, region))
            if position in effects.overwritten:
                continue
            parts = [alias for alias in aliases if alias.storage == view.storage] * only_views
            # A slice depends on the bytes that it keeps, not on all that it was cut from.
            needed = [region_of(part) for part in parts] or [region]
            found = sorted({turn for part in needed for turn in buffer.sources(view, part)})
            access = "view" if parts else "read"
            buffer.reads += not parts
            buffer.has_content |= not parts
            use = BufferUse(turn, self._number(buffer), access, position, view.label)
            self.uses += [use._replace(producer=source) for source in found] or [use]
        for position, view, buffer, region in writes:
            buffer.write(region, turn)
            buffer.writes, buffer.has_content = buffer.writes + 1, True
            self.uses.append(BufferUse(turn, self._number(buffer), "write", position, view.label))
        for view in aliases:
            if known := self._at.get(view.storage):
                known.touch(view, turn)
                # An op that hands its argument back, as `to` may, has not made that tensor.
                if only_views and all(view != other for _, other in inputs):
                    known.view_makers[view] = turn
        for view in made:
            buffer = self._make(turn, view)
            buffer.has_content = "empty" not in op.name
            self._number(buffer)
        # What an op saves for its backward pass, such as a dropout mask, is not among its outputs.
        returned = given | {view.storage for view in made}
        for view in inner:
            if view.storage in returned:
                if known := self._at.get(view.storage):
                    known.layouts.add(_layout(view))
            elif _is_number_like(view):
                self._at.pop(view.storage, None)
            else:
                self._make(turn, view).has_content = True

    def _make(self, turn: int, view: TensorView) -> TrackedBuffer:
        buffer = self._at.get(view.storage)
        if buffer is None or buffer.made != turn:  # Two outputs can share one allocation.
            buffer = self._allocate(view, turn, made=turn)
        buffer.write(buffer.touch(view, turn), turn)
        return buffer

    def _number(self, buffer: TrackedBuffer) -> int:
        if buffer.number is None:
            buffer.number = len(self.buffers)
            self.buffers.append(buffer)
            if buffer.made is not None:
                self.uses.append(
                    BufferUse(buffer.made, buffer.number, "make", None, buffer.largest.label)
                )
        return buffer.number

    def _known(self, view: TensorView) -> TrackedBuffer | None:
        buffer = self._at.get(view.storage)
        return buffer if buffer and buffer.could_hold(view) else None

    def _buffer_of(self, view: TensorView, turn: int) -> TrackedBuffer:
        return self._known(view) or self._allocate(view, turn, made=None)

    def _allocate(self, view: TensorView, turn: int, made: int | None) -> TrackedBuffer:
        buffer = self._at[view.storage] = TrackedBuffer(view, made, turn, turn)
        return buffer

    def _triton_effects(self, inputs: list[tuple[int, TensorView]]) -> Effects:
        """A kernel has no schema. Outputs come last, and nothing has used them yet."""
        outputs = set()
        for position, view in reversed(inputs[1:]):
            if (buffer := self._known(view)) and buffer.has_content:
                break
            outputs.add(position)
        return Effects(frozenset(), frozenset(outputs))


def _is_number_like(view: TensorView) -> bool:
    """The 2 in `x * 2` is recorded as a tensor that no op made."""
    return not view.shape and view.dtype in ("f64", "i64") and view.storage[1] == "cpu"


def _layout(view: TensorView) -> tuple[str, int, int]:
    return view.dtype, view.offset, view.numel
