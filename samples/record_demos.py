"""Record what `et-tui demo NAME` opens: `python samples/record_demos.py [NAME]...`.

Each demo's folder holds its program, which is recorded as a user would record it.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from record import without_machine_names

RANKS = 4
RECORD = [str(Path(sys.executable).with_name("et-tui")), "record", "-o", "{out}"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
TORCHRUN += ["--master-addr=127.0.0.1"]
TIMES, DUMPS = "*.kineto.json.gz", "*.flight.json"
DEMOS = {
    "job": ([*RECORD, "--stacks", "--skip=4", "--", *TORCHRUN, "train.py"], [TIMES]),
    "server": ([sys.executable, "serve.py", "{out}/server.kineto.json.gz"], [TIMES]),
    "recompile": ([*RECORD, "--steps=4", "--", "train.py"], [TIMES]),
    "hang": ([*RECORD, "--hang-after=10", "--", *TORCHRUN, "train.py"], [DUMPS, "*.stacks.txt"]),
}
"""The command, and which of its files are kept."""


def record(name: str) -> None:
    folder, (command, kept) = Path(__file__).parent / name, DEMOS[name]
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as out:
        words = [word.replace("{out}", out) for word in command]
        with subprocess.Popen(words, cwd=folder, env=settings) as program:
            has_dumped = False
            while program.poll() is None and not has_dumped:  # A hung job never ends.
                has_dumped = len(list(Path(out).glob(DUMPS))) == RANKS
                time.sleep(2)
            if program.returncode:
                raise subprocess.CalledProcessError(program.returncode, words)
            for path in (path for pattern in kept for path in Path(out).glob(pattern)):
                keep(path, folder)
            program.terminate()


def keep(path: Path, folder: Path) -> None:
    is_packed, data = path.suffix == ".gz", path.read_bytes()
    text = (gzip.decompress(data) if is_packed else data).decode()
    data = without_machine_names(text).encode()
    (folder / path.name).write_bytes(gzip.compress(data, mtime=0) if is_packed else data)


if __name__ == "__main__":
    for each in sys.argv[1:] or DEMOS:
        record(each)
