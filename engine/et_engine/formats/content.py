"""One file's bytes, unpacked, in whichever form its format needs them."""

import codecs
import json
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from isal import isal_zlib

from et_engine.base.errors import WHAT_WE_READ
from et_engine.base.limits import HeaderOverLimit
from et_engine.base.problems import Problems, Unreadable
from et_engine.formats import archives, lookalikes
from et_engine.formats.json.stream import Document


class Content(ExitStack):
    """`chunks` and `document` can be read once, and only one of the two."""

    def __init__(self, stream: archives.ByteStream) -> None:
        super().__init__()
        self.head = stream.head
        """The first bytes, which `chunks` yields too."""
        self._crc = self._size = 0
        self._unread = self._summed(stream.chunks)
        self.chunks: Iterator[bytes] = self._unread
        self.problems = Problems()
        self._plain_file = stream.path

    def checksum(self) -> str:
        """The CRC and the length of all the bytes, however they were packed. It reads the rest.

        What users have stored hangs on this: changing it takes a migration.
        """
        deque(self._unread, maxlen=0)
        return f"{self._crc:08x}-{self._size}"

    def _summed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._crc, self._size = isal_zlib.crc32(chunk, self._crc), self._size + len(chunk)
            yield chunk

    @cached_property
    def path(self) -> Path:
        """A file of these bytes that can be read in any order, and must not be written.

        It is the input itself if that is plain, and else a private copy that lasts while the
        format reads.
        """
        if self._plain_file:
            return self._plain_file
        copy = self.enter_context(tempfile.NamedTemporaryFile(prefix="et-tui-"))  # noqa: SIM115
        copy.writelines(self.chunks)
        copy.seek(0)
        self.chunks = iter(partial(copy.read, archives.CHUNK), b"")
        return Path(copy.name)

    @cached_property
    def document(self) -> Document:
        """The text as JSON in any encoding, positioned at the first entry of its long array."""
        chunks = self.chunks
        if (encoding := json.detect_encoding(self.head)) != "utf-8":
            text = codecs.iterdecode(chunks, encoding, errors="replace")
            chunks = (part.encode() for part in text)
        try:
            return Document(chunks, self.problems)
        except HeaderOverLimit as error:
            if lookalikes.begins_as_json_trace(self.head):
                raise
            either = f"is not a PyTorch trace, or {error.message}"
            raise Unreadable(lookalikes.describe(self.head, either), WHAT_WE_READ) from None
