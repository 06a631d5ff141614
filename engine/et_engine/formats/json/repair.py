"""Rewrite one JSON object, as Kineto and the ET observer miswrite them, into valid JSON.

Both build their output with format strings, so names and arguments go out unescaped, a float can
be a bare `inf`, and a value can be absent. Valid text passes through with its meaning unchanged.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from et_engine.base import limits
from et_engine.base.problems import ProblemKind, damage

QUOTES = damage("unescaped-quotes", "A string held unescaped quotes, and was repaired")
BACKSLASHES = damage(
    "unescaped-backslashes", "A string held unescaped backslashes, and was repaired"
)
CONTROLS = damage("control-characters", "A string held raw control characters, and was repaired")
ENCODING = damage("not-utf8", "A string held bytes that are not UTF-8, and they were replaced")
NOT_FINITE = damage("not-finite", "A value was a bare inf or nan, and was kept as text")
NO_VALUE = damage("no-value", "A key had no value, and was given null")
COMMA = damage("comma", "A comma was missing or extra, and was repaired")

REACH = 1 << 20
"""How far past its start a damaged string may end."""

_SPACE = re.compile(rb"\s*+")
_COMMAS = re.compile(rb"[\s,]*+")
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
_KEY = re.compile(_STRING.pattern + rb"\s*+:", re.DOTALL)
_WORD = re.compile(rb"[\w.+()-]++")
_VALID_WORD = re.compile(rb"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
_NOT_FINITE = re.compile(rb"[-+]?(inf|infinity|nan|nan\(\w*\))", re.IGNORECASE)
_ESCAPED = re.compile(r'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_CONTROL = re.compile(r"[\x00-\x1f]")
_BARE_QUOTE = re.compile(r'(\\.)|"')

# A quote closes a string only where what follows could follow a string.
_NEXT_KEY = rb'"(?:[^"\\\n]|\\.)++"\s*+:'
_ENDS_MEMBER = re.compile(rb'"(?=\s*+(?:,\s*+)?(?:%s|\}(?!",)))' % _NEXT_KEY)
_ENDS_ITEM = re.compile(rb'"(?=\s*+(?:\]|,\s*+["\[{\]\dtfn-]))')
_ENDS_NAME = re.compile(rb'"(?=,\s*+"(?:pid|ctrl_deps|id)"\s*+:\s*+["\d-])')
_NEXT_ENTRY = re.compile(rb'"(?:ph|inputs)"\s*+:')
_UNFINISHED = re.compile(rb'[\s,]*+(?:"(?:[^"\\]++|\\.)*+\\?"?\s*+)?\0*+\Z', re.DOTALL)
_LEADING_KEY = re.compile(r'[{,]\s*+"([^"\\]++)"\s*+:\s*+')
_MOST_SALVAGED = 1000


class Short(Exception):
    """The text ends before the object does."""


class Broken(Exception):
    """The object is damaged in a way that no repair covers."""


class Mender(msgspec.Struct):
    """Mends the object that opens at `text[at]`."""

    text: bytes
    at: int
    repairs: set[ProblemKind] = msgspec.field(default_factory=set)
    _values: int = 0

    def mend(self) -> bytes:
        """Valid JSON for the object. Leaves `at` just after it."""
        return self._container(1)

    def _next(self) -> bytes:
        self._take(_SPACE)
        if self.at >= len(self.text):
            raise Short
        return self.text[self.at : self.at + 1]

    def _take(self, pattern: re.Pattern[bytes]) -> bytes:
        found = pattern.match(self.text, self.at)
        if not found:
            raise self._stuck()
        self.at = found.end()
        return found[0]

    def _stuck(self) -> Exception:
        return Short() if _UNFINISHED.match(self.text, self.at) else Broken()

    def _container(self, depth: int) -> bytes:
        if depth > limits.NESTING:
            raise limits.nested_too_deeply()
        opener = self._next()
        closer = b"}" if opener == b"{" else b"]"
        self.at += 1
        items: list[bytes] = []
        while True:
            commas = self._take(_COMMAS).count(b",")
            closing = self._next() == closer
            if commas != (bool(items) and not closing):
                self.repairs.add(COMMA)
            if closing:
                self.at += 1
                return opener + b",".join(items) + closer
            self._values += 1
            if self._values > limits.EVENT_VALUES:
                raise limits.too_many_values()
            items.append(self._member(depth) if opener == b"{" else self._value(depth, None))

    def _member(self, depth: int) -> bytes:
        key = self._take(_KEY).rpartition(b'"')[0][1:]
        if self._next() in b",}":
            self.repairs.add(NO_VALUE)
            return self._quoted(key) + b":null"
        return self._quoted(key) + b":" + self._value(depth, key)

    def _value(self, depth: int, key: bytes | None) -> bytes:
        first = self._next()
        if first in b"{[":
            return self._container(depth + 1)
        if first == b'"':
            return self._quoted(self._string(key, is_name=depth == 1 and key == b"name"))
        word = self._take(_WORD)
        if _VALID_WORD.fullmatch(word):
            return word
        if not _NOT_FINITE.fullmatch(word):
            raise self._stuck()
        self.repairs.add(NOT_FINITE)
        return b'"nan"' if b"nan" in word.lower() else b'"-inf"' if word[:1] == b"-" else b'"inf"'

    def _string(self, key: bytes | None, is_name: bool) -> bytes:
        """The bytes between a string's quotes."""
        ends = _ENDS_ITEM if key is None else _ENDS_MEMBER
        plain = _STRING.match(self.text, self.at)
        if plain and ends.match(self.text, plain.end() - 1):
            self.at = plain.end()
            return plain[1]
        if not plain or _UNFINISHED.match(self.text, plain.end()):
            raise Short  # Looking for another end would take an escaped quote for one.
        start = self.at + 1
        following = _NEXT_ENTRY.search(self.text, start, start + REACH)
        stop = following.end() if following else start + REACH
        for pattern in (_ENDS_NAME, ends) if is_name else (ends,):
            for end in pattern.finditer(self.text, start, stop):
                inner = self.text[start : end.start()]
                # JSON pasted into a string has quotes that look final; its brackets tell.
                if pattern is _ENDS_NAME or _is_balanced(inner):
                    self.at = end.end()
                    return inner
        raise Broken

    def _quoted(self, raw: bytes) -> bytes:
        text = raw.decode(errors="replace")
        if text.encode() != raw:
            self.repairs.add(ENCODING)
        if _CONTROL.search(text):
            self.repairs.add(CONTROLS)
        if not _ESCAPED.fullmatch(text):
            # One bad escape shows that none was meant: the \n of src\models\net.py is no newline.
            self.repairs.add(BACKSLASHES)
            text = text.replace("\\", "\\\\")
        escaped = _BARE_QUOTE.sub(lambda found: found[1] or '\\"', text)
        if escaped != text:
            self.repairs.add(QUOTES)
        value: str = json.loads(f'"{escaped}"', strict=False)
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def salvaged(text: bytes) -> dict[str, Any]:
    """The members that can still be read of an object that is beyond repair."""
    rest, decoder, at = text.decode(errors="replace"), json.JSONDecoder(), 0
    fields = {}
    for _ in range(_MOST_SALVAGED):
        if not (key := _LEADING_KEY.search(rest, at)):
            break
        at = key.end()
        with suppress(ValueError, RecursionError):
            value, at = decoder.raw_decode(rest, at)
            if rest[at : at + 1].strip("\0"):  # Else a number may have lost digits to a cut.
                fields[key[1]] = value
    return fields


def _is_balanced(text: bytes) -> bool:
    return text.count(b"{") <= text.count(b"}") and text.count(b"[") <= text.count(b"]")
