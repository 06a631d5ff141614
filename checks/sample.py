"""Whether a recorded sample is fit to be checked in."""

import gzip
import re
from pathlib import Path
from typing import Any

from checks.claims import require
from et_engine.base.privacy import without_home

MOST_BYTES = 2_000_000


def fit_to_share(files: list[Path], summary: Any, on_gpu: bool, host: str) -> str:
    size, kernels = sum(file.stat().st_size for file in files), summary["counts"]["kernels"]
    seen = f"{summary['kind']}, {kernels} kernels, {size:,} bytes"
    require(summary["kind"] == "linked" and bool(kernels) == on_gpu and size <= MOST_BYTES, seen)
    for file in files:
        text = gzip.decompress(file.read_bytes()).decode()
        require(without_home(text) == text, f"{file.name} names a home folder")
        require(not _names_host(text, host), f"{file.name} names this host")
    return f"{seen}, no host name or home folder"


def _names_host(text: str, host: str) -> bool:
    """A host such as `gpu` or `node` shares its name with words that any trace has."""
    short = host.partition(".")[0]
    before = r'"host_name":\s*"' if short.isalpha() and len(short) < 8 else r"(?<!\w)"
    return re.search(rf"{before}{re.escape(short)}(?!\w)", text) is not None
