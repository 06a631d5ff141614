"""Read the names of Python frames: where each lies, and whose code it is."""

import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from et_engine.base.text import is_generated
from et_engine.model.packages import is_installed

MODULE_PREFIX = "nn.Module: "

_FRAME = re.compile(r"(.+?)\((\d{1,9})\): (.*)")
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)")
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+")
_INSTANCE = re.compile(r"_\d+$")
_INSTALLED = re.compile(r"(?:.*/)?(?:site-packages|dist-packages|lib(?:64)?/python3\.\d+t?)/")
# A checkout or a compiler's cache can lie anywhere, so it is known by the folders within it.
_FRAMEWORK_FOLDER = re.compile(
    r"/torch/(?:nn|autograd|optim|cuda|distributed|profiler|utils|amp|fx|_\w+)[/.]"
    r"|/triton/(?:runtime|compiler|backends|language|knobs)[/.]"
    r"|(?:^|/)(?:torchinductor_[^/]*|torch_compile_cache|et_engine/recording)/"
)
# Model code that transformers fetches from the Hub, and a package's command, such as `bin/vllm`.
_LIBRARY_PLACE = re.compile(r"(?:^|/)transformers_modules/|(?:^|/bin/)[\w-]+$")
_PLUMBING = {"torch", "functorch", "triton", "numpy", "tqdm", "typing_extensions", "wrapt"}
_PLUMBING |= {"sympy", "mpmath", "filelock"}  # The compiler's.
_LIKELY_SCRIPTS = {"profile", "trace", "code"}  # More often a user's file than Python's own.
_NOT_THE_USERS = (sys.stdlib_module_names - _LIKELY_SCRIPTS) | _PLUMBING
_TYPED_IN = ("<stdin>", "<ipython-input-", "<python-input-")


class Author(IntEnum):
    """Whose code a frame is. The greater is nearer to the user."""

    PLUMBING = 0  # Python's own, PyTorch and what that calls, and generated code
    LIBRARY = 1  # any other installed package
    USER = 2


class Location(NamedTuple):
    """`line` is the function's first, unless the function was running when profiling began."""

    file: str
    line: int
    function: str


class FrameCall(NamedTuple):
    """One of the calls that a frame made, counted among those to the same `callee_name`."""

    name: str
    turn: int
    among: int
    """0 if they were too many to count."""


def location(name: str) -> Location | None:
    """The parts of `file.py(12): function`; None for a built-in, a module or any other name."""
    found = _FRAME.fullmatch(name)
    return Location(found[1], int(found[2]), found[3]) if found else None


def short_line(name: str) -> str:
    """`model.py:41` for `src/model.py(41): forward`; any other name as it is."""
    where = location(name)
    return f"{where.file.rpartition('/')[2]}:{where.line}" if where else name


def written_name(function: str) -> str:
    """`rest of forward` for the function that Dynamo makes of what follows a graph break."""
    resumed = _RESUMED.fullmatch(function)
    return f"rest of {resumed[1]}" if resumed else function


@lru_cache(maxsize=4096)
def author(name: str) -> Author:
    """Whose code a frame is. Any name that is not of Python source is plumbing."""
    if (where := location(name)) is None or is_generated(name):
        return Author.PLUMBING
    return _author_of_file(where.file)


def own_frame(outward: Sequence[str]) -> str | None:
    """Of a stack, innermost frame first: the first that is the user's, or else a library's."""
    frame = max(outward, key=author, default=None)
    return frame if frame and author(frame) is not Author.PLUMBING else None


@lru_cache(maxsize=4096)
def _author_of_file(file: str) -> Author:
    path = file.replace("\\", "/")
    if path.startswith("<"):
        return Author.USER if path.startswith(_TYPED_IN) else Author.PLUMBING
    inner = _INSTALLED.sub("", path)
    if inner.partition("/")[0].removesuffix(".py") in _NOT_THE_USERS:
        return Author.PLUMBING
    if _FRAMEWORK_FOLDER.search(path):
        return Author.PLUMBING
    is_library = inner != path or _LIBRARY_PLACE.search(path) or is_installed(path)
    return Author.LIBRARY if is_library else Author.USER


@lru_cache(maxsize=4096)
def callee_name(name: str) -> str:
    """What its caller's source calls an event: a function's name, `MODULE_PREFIX`, or an op's."""
    if name.startswith(MODULE_PREFIX):
        return MODULE_PREFIX
    if built_in := _BUILT_IN.match(name):
        return built_in[1]
    return where.function if (where := location(name)) else name


def module_class(name: str) -> str:
    """`nn.Module: Linear` for `nn.Module: Linear_3`; any other name as it is."""
    return _INSTANCE.sub("", name) if name.startswith(MODULE_PREFIX) else name
