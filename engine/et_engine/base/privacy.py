"""Take host names and home folders out of text that is meant to be passed on."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache

from et_engine.base.lazy import pl

# A trace does not say where its user's home was, so a home is known by the usual layouts.
_SLASH = r"(?:/|\\{1,2})"
_FOLDER = r"[\w.@+$-]{1,64}"
_HOMES = rf"""
    (?:[A-Za-z]:|\.\.)?(?:{_SLASH}{_FOLDER}){{0,3}}?{_SLASH}
    (?: Users{_SLASH}{_FOLDER}(?:\ {_FOLDER}){{0,3}}            # macOS and Windows
      | (?:home\d/\d+|homes?\d*(?:/users)?|users?\d*)           # /home1/04321/ann, /fsx/users/ann
        (?:/(?P<initial>\w)(?=/(?P=initial)))?/{_FOLDER}        # /global/homes/a/ann
    )
    | /u/{_FOLDER} | (?:/var)?/root
"""
_PATH_START = r"(?:(?<![\w.~-])|(?<=\\[nt]))"
_FOLDER_END = r"""(?=[/\\]|(?<!\.py)(?:$|["']))"""
_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_HOST_IN_FILE_NAME = re.compile(
    r"(?<![\w.-])(?!rank_\d+\.)[\w.-]+"
    r"(?=_\d+\.(?:async_llm\b|\d{9,}\.|(?:[\w-]+\.){0,3}pt\.trace\b)|_[A-Z][a-z]{2}(?:_\d\d){4}\.)"
)
"""`tensorboard_trace_handler` writes HOST_PID.TIME.pt.trace.json; vLLM, HOST_PID.async_llm...;
and PyTorch's recipe for memory snapshots, HOST_Dec_06_12_30_45.pickle."""


def without_home(text: str) -> str:
    """`text` with `~` for each home folder: this user's, or one in a usual place."""
    return _home_pattern(_own_home()).sub("~", text) if "/" in text or "\\" in text else text


def may_hold_home(data: bytes) -> bool:
    """A quick test, which passes all that `without_home` would change."""
    has_path = b"/" in data or b"\\" in data  # One byte is found many times faster than a word.
    return has_path and any(word in data for word in _home_words(_own_home()))


def json_without_home(text: bytes) -> bytes:
    """As `without_home`, for each string in some JSON. All else stays byte for byte."""
    if not may_hold_home(text):
        return text
    return _JSON_STRING.sub(lambda found: _literal_without_home(found[0]), text)


def frame_without_home(frame: pl.DataFrame) -> pl.DataFrame:
    """As `without_home`, for each column of text."""

    def changed(column: pl.Series) -> pl.Series:
        texts = column.drop_nulls().unique().to_list()
        changes = {text: new for text in texts if (new := without_home(text)) != text}
        return column.replace(changes) if changes else column

    return frame.with_columns(changed(column) for column in frame if column.dtype == pl.String)


def hosts_of(files: Iterable[tuple[str, str | None]]) -> set[str]:
    """The hosts that these files give away, each as its name and the host that it states."""
    hosts: set[str] = set()
    for name, host in files:
        hosts.update(_HOST_IN_FILE_NAME.findall(name))
        if host:
            hosts.add(host)
    short = {host.partition(".")[0] for host in hosts}
    return {host for host in hosts | short if host and not host.isdecimal()}


def shareable(text: str, hosts: Iterable[str] = ()) -> str:
    """`text` without home folders, and with HOST for `hosts` and for a host in a trace's name."""
    text = _HOST_IN_FILE_NAME.sub("HOST", without_home(text))
    if named := sorted((host for host in hosts if host in text), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, named))})(?![^\W_])", "HOST", text)
    return text


@lru_cache(maxsize=4096)
def _literal_without_home(literal: bytes) -> bytes:
    if b"/" not in literal and b"\\" not in literal:
        return literal
    text = json.loads(literal.decode(errors="replace"), strict=False)
    return literal if (new := without_home(text)) == text else json.dumps(new).encode()


def _own_home() -> str:
    return os.environ.get("HOME", "").rstrip("/")


@cache
def _home_pattern(own: str) -> re.Pattern[str]:
    """A HOME such as /tmp or /app, as containers set it, names nobody."""
    first = f"{re.escape(own)}|" if own.count("/") > 1 else ""
    return re.compile(f"{_PATH_START}(?:{first}{_HOMES}){_FOLDER_END}", re.VERBOSE)


@cache
def _home_words(own: str) -> tuple[bytes, ...]:
    name = own.rpartition("/")[2] or "root"
    spellings = (os.fsencode(name), json.dumps(name)[1:-1].encode())
    return tuple({b"/home", b"/user", b"Users", b"/root", b"/u/", b"/u\\/", *spellings})
