"""The floor under loading: gunzip and typed decoding on one core, keeping nothing."""

import sys

from isal import igzip

from et_engine.base.problems import Problems
from et_engine.formats.json.stream import Document
from et_engine.formats.kineto.batch import DECODER

if __name__ == "__main__":
    with igzip.open(sys.argv[1]) as file:  # type: ignore[no-untyped-call]
        document = Document(iter(lambda: file.read(1 << 18), b""), Problems())
        print(sum(len(events) for _, events in document.pieces(DECODER)))
