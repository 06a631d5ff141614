"""Follow ops through memory, one after another, noting who last wrote what each one reads."""

from msgspec import Struct, field

from et_engine.analysis.dataflow.effects import Effects
from et_engine.analysis.dataflow.op_tensors import OpTensors
from et_engine.analysis.dataflow.regions import Region, visible
from et_engine.analysis.dataflow.views import TensorView, ViewLayout

_NO_SOURCE = (None,)


class Write(Struct, frozen=True, gc=False):
    turn: int
    """The op's place in the order of running."""
    region: Region


class TrackedBuffer(Struct, gc=False):
    """One allocation: a storage id from when it is handed out until it is handed out again."""

    largest: ViewLayout
    device: str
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
    spans: set[tuple[str, int, int]] = field(default_factory=set)
    view_makers: dict[tuple[object, ...], int] = field(default_factory=dict)

    def could_hold(self, layout: ViewLayout) -> bool:
        """Memory is also allocated outside any op, so a known storage id may be a new tensor."""
        if layout.span in self.spans:
            return True
        # Its views may have been made before the trace began.
        return self.made is None and layout.dtype == self.largest.dtype

    def touch(self, layout: ViewLayout, turn: int) -> Region:
        region = layout.region
        if region.stop > self.nbytes:
            if layout.strides is None and self.made is not None and self.nbytes:
                # With no strides, an expanded view would seem to reach past its allocation.
                region = region._replace(stop=max(region.start + 1, self.nbytes))
            self.nbytes = region.stop
        if layout.numel > self.largest.numel and layout.strides and 0 not in layout.strides:
            self.largest = layout
        self.spans.add(layout.span)
        self.last = turn
        return region

    def sources(self, view: TensorView, region: Region) -> list[int]:
        """The op that made this view, if one did, and those that wrote its bytes since."""
        maker = self.view_makers.get(view.key) if self.view_makers else None
        if maker is None and len(self.live) == 1 and self.live[0].region == region:
            return [self.live[0].turn]  # Most reads are of just what one op wrote.
        since = self.live if maker is None else [w for w in self.live if w.turn > maker]
        turns = set() if maker is None else {maker}
        if since:
            for at in visible(region, [write.region for write in since]):
                turns.add(since[at].turn)
        return sorted(turns)

    def write(self, region: Region, turn: int) -> None:
        if self.live:
            self.live = [
                Write(old.turn, rest) for old in self.live for rest in old.region.without(region)
            ]
        self.live.append(Write(turn, region))


class BufferUse(Struct, frozen=True, gc=False):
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

    def run(self, turn: int, op: OpTensors) -> None:
        inputs, made, aliases = op.inputs, op.made, op.aliases
        effects = op.effects or self._triton_effects(inputs)
        only_views = not (made or effects.updated or effects.overwritten)
        self._use(turn, inputs, effects, aliases if only_views else [])
        for view in aliases:
            if known := self._at.get(view.storage):
                known.touch(view.layout, turn)
                # An op that hands its argument back, as `to` may, has not made that tensor.
                if only_views and not _is_among(view, inputs):
                    known.view_makers[view.key] = turn
        for view in made:
            buffer = self._make(turn, view)
            buffer.has_content = "empty" not in op.name
            self._number(buffer)
        if op.inner:
            self._keep(turn, op)

    def _keep(self, turn: int, op: OpTensors) -> None:
        """What an op saves for its backward pass, such as a dropout mask, is not an output."""
        given = {view.storage for _, view in op.inputs} | {view.storage for view in op.made}
        for view in op.inner:
            if view.storage in given:
                if known := self._at.get(view.storage):
                    known.spans.add(view.layout.span)
            elif view.is_number_like:
                self._at.pop(view.storage, None)
            else:
                self._make(turn, view).has_content = True

    def _use(
        self,
        turn: int,
        inputs: list[tuple[int, TensorView]],
        effects: Effects,
        cuts: list[TensorView],
    ) -> None:
        """Read an op's inputs, and then write them. `cuts` are its outputs if it only views."""
        updated, overwritten = effects
        writes = []
        for position, view in inputs:
            is_written = position in updated or position in overwritten
            if (buffer := self._known(view)) is None:
                if view.is_number_like and not is_written:
                    continue
                buffer = self._allocate(view, turn, made=None)
            label, region = view.layout.label, buffer.touch(view.layout, turn)
            if is_written:
                writes.append((position, label, buffer, region))
            if position in overwritten:
                continue
            if cuts and (parts := [cut.layout for cut in cuts if cut.storage == view.storage]):
                # A slice depends on the bytes that it keeps, not on all that it was cut from.
                access = "view"
                found = sorted({at for part in parts for at in buffer.sources(view, part.region)})
            else:
                access, found = "read", buffer.sources(view, region)
                buffer.reads, buffer.has_content = buffer.reads + 1, True
            number = self._number(buffer)
            for source in found or _NO_SOURCE:
                self.uses.append(BufferUse(turn, number, access, position, label, source))
        for position, label, buffer, region in writes:
            buffer.write(region, turn)
            buffer.writes, buffer.has_content = buffer.writes + 1, True
            self.uses.append(BufferUse(turn, self._number(buffer), "write", position, label))

    def _make(self, turn: int, view: TensorView) -> TrackedBuffer:
        buffer = self._at.get(view.storage)
        if buffer is None or buffer.made != turn:  # Two outputs can share one allocation.
            buffer = self._allocate(view, turn, made=turn)
        buffer.write(buffer.touch(view.layout, turn), turn)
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
        return buffer if buffer and buffer.could_hold(view.layout) else None

    def _allocate(self, view: TensorView, turn: int, made: int | None) -> TrackedBuffer:
        buffer = self._at[view.storage] = TrackedBuffer(
            view.layout, view.storage[1], made, turn, turn
        )
        return buffer

    def _triton_effects(self, inputs: list[tuple[int, TensorView]]) -> Effects:
        """A kernel has no schema. Outputs come last, and nothing has used them yet."""
        outputs = set()
        for position, view in reversed(inputs[1:]):
            if (buffer := self._known(view)) and buffer.has_content:
                break
            outputs.add(position)
        return Effects(frozenset(), frozenset(outputs))


def _is_among(view: TensorView, inputs: list[tuple[int, TensorView]]) -> bool:
    return any(view.storage == other.storage and view.key == other.key for _, other in inputs)
