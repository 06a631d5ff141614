"""Turn a `.nsys-rep` into a database with NVIDIA's own `nsys`, which alone can read one."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from et_engine.base.problems import Unreadable, damage, oddity

_NO_NSYS = oddity(
    "needs-nsys",
    "is an Nsight Systems report, and `nsys` is not on the PATH. Where it is, run "
    "`nsys export --type sqlite -o REPORT.sqlite REPORT.nsys-rep`, and open REPORT.sqlite.",
)


@contextmanager
def exported(report: Path) -> Iterator[Path]:
    """The export holds the environment, so it lies in a private folder and only while it is read.

    What the cache keeps is the index, so a report is still exported only once.
    """
    if not (nsys := shutil.which("nsys")):
        raise Unreadable(_NO_NSYS)
    with tempfile.TemporaryDirectory(prefix="et-tui-") as folder:
        link, export = Path(folder, "report.nsys-rep"), Path(folder, "report.sqlite")
        link.symlink_to(report.absolute())  # nsys goes by the suffix, and writes beside its input.
        done = subprocess.run(
            [nsys, "export", "--type", "sqlite", "--quiet", "true", "-o", export, link],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode or not export.exists():
            said = " ".join((done.stderr or done.stdout).replace(f"{folder}/", "").split())
            why = said[:300].rstrip(".") or f"it exited with {done.returncode}"
            text = f"is an Nsight Systems report that `nsys export` could not convert: {why}."
            raise Unreadable(damage("export-failed", text))
        yield export
