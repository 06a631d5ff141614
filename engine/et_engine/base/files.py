"""Where we keep things, who may read them, and how a file is written whole or not at all."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from et_engine.base.errors import TraceError

Layout = Mapping[str, "Layout"]
"""The names that we give to a folder's entries, as regular expressions, and what each holds."""

DIGEST = "[0-9a-f]{24}"
_STORED: Layout = {r"\.?[\w-]+\.json(\.\w+\.tmp)?|\.lock": {}}
_TRACE_KEY = rf"{DIGEST}|[0-9a-f]{{8}}-\d+(-rank\w+)?"
_DATA: Layout = {"bookmarks": _STORED, "runs": {_TRACE_KEY: _STORED}, r"sql-history-\d+\.txt": {}}
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def cache_dir() -> Path:
    """The folder of indexes, all of which can be rebuilt."""
    return Path(os.environ.get("ET_TUI_CACHE_DIR") or platformdirs.user_cache_path("et-tui"))


def data_dir() -> Path:
    """The folder of what users store: replay runs and bookmarks. Asking makes those private."""
    folder = Path(os.environ.get("ET_TUI_DATA_DIR") or platformdirs.user_data_path("et-tui"))
    make_private(folder, _DATA)
    return folder


def private_opener(path: str, flags: int) -> int:
    """For `open`: a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


def make_private_folder(folder: Path) -> None:
    """Create what is missing of `folder`, for its owner alone."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)


def make_private(folder: Path, layout: Layout) -> None:
    """Close our files in `folder` to other users, and the folder too if it holds nothing else."""
    with suppress(OSError):
        is_ours = folder.resolve() != Path(os.environ.get("HOME", "/")).resolve()
        for name in (each.name for each in folder.iterdir()):
            within = next((layout[each] for each in layout if re.fullmatch(each, name)), None)
            if within is None:
                is_ours = False
            elif not within and not (folder / name).is_symlink():
                _close_to_others(folder / name)
            elif within and _is_open_to_others(folder / name):
                make_private(folder / name, within)
        if is_ours:
            _close_to_others(folder)


def _is_open_to_others(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & _OTHERS)


def _close_to_others(path: Path) -> None:
    with suppress(OSError):
        found = path.stat()
        is_shared = found.st_mode & stat.S_ISVTX or found.st_uid != os.getuid()  # Such as /tmp.
        is_frozen = not found.st_mode & stat.S_IWUSR  # Its owner chose that mode.
        if found.st_mode & _OTHERS and not (is_shared or is_frozen):
            path.chmod(stat.S_IMODE(found.st_mode) & ~_OTHERS)


def check_writable(path: Path, force: bool) -> None:
    """Refuse what is no regular file, and without `force` any file that exists."""
    try:
        exists = path.exists()
    except OSError as error:
        raise TraceError(f"Cannot write {path}: {error.strerror}.") from error
    if path == Path("-") or (exists and not path.is_file()):
        raise TraceError(f"Cannot write {path}: it is not a regular file.", "Name a file.")
    if exists and not force:
        raise _exists_already(path)


@contextmanager
def whole_file(path: Path, *, force: bool = False, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that becomes `path` if the block ends well.

    Only with `force` is a file replaced, and it then keeps its mode, unless it is to be `private`.
    """
    check_writable(path, force)
    target = Path(os.path.realpath(path))  # Write through a link, rather than over it.
    scratch = target.parent / f".{target.name[:48]}.{os.urandom(4).hex()}.tmp"
    try:
        old = target.stat() if force and not private and target.exists() else None
        scratch.touch(0o600 if old or private else 0o666, exist_ok=False)
        try:
            yield scratch
            if old:
                with suppress(OSError):  # We may not be in that group.
                    os.chown(scratch, -1, old.st_gid)
                scratch.chmod(stat.S_IMODE(old.st_mode))
            if force:
                scratch.replace(target)
            else:
                _name_without_replacing(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except FileExistsError:
        raise _exists_already(path) from None
    except OSError as error:
        raise TraceError(f"Cannot write {path}: {error.strerror or error}.") from error


def _name_without_replacing(scratch: Path, target: Path) -> None:
    """Raises FileExistsError if the name was taken while the file was being written."""
    try:
        target.hardlink_to(scratch)
    except OSError:  # Mounted buckets and FAT have no hard links.
        target.touch(exist_ok=False)
        scratch.replace(target)


def _exists_already(path: Path) -> TraceError:
    return TraceError(f"{path} exists already.", "Choose another name, or pass --force.")
