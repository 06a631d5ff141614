"""What can be shown of a long file while it is still being read."""

from typing import Protocol, runtime_checkable

import msgspec

from et_engine.arrays.types import Ints


class Preview(msgspec.Struct, frozen=True):
    """The host events of the first step that have been read so far, as a tree in pre-order.

    Any node may lack children or a parent that come later in the file. So this holds only what the
    file says of each event itself, and nothing that is added up. The columns are as in `Columns`.
    """

    step: int | None
    """The node of the step. While none has been read, the tree has the file's first events."""
    threads: list[int]
    names: list[str]
    name: Ints
    kind: Ints
    size: Ints
    start: Ints
    dur: Ints
    event: Ints

    def children(self, node: int) -> list[int]:
        found, child = [], node + 1
        while child < node + self.size.item(node):
            found.append(child)
            child += self.size.item(child)
        return found


@runtime_checkable
class Previewer(Protocol):
    """A `Progress` that is also this gets previews, from the formats that can give them."""

    def wants_preview(self) -> bool:
        """Whether one would be shown now. It is asked often, and building one takes time."""

    def show(self, preview: Preview) -> None: ...
