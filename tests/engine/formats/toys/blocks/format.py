"""A toy with no tree: `#blocks`, then the size of each block of memory."""

import numpy as np

from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.store.index import Role


class Blocks(Format):
    name = "blocks"
    description = "a list of blocks"
    role = Role.NO_TREE

    def resembles(self, head):
        return head.startswith(b"#blocks")

    def read(self, content, out):
        sizes = [int(word) for word in b"".join(content.chunks).split()[1:]]
        yield out.without_tree({"bytes": np.array(sizes)}, names=[])


register(Blocks())
