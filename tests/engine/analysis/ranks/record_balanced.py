"""Record `balanced/`: the DDP sample with no rank held back.

PYTHONPATH=samples python tests/ranks/record_balanced.py [FOLDER]
"""

import os
import sys
import tempfile
from pathlib import Path

import record
import torch
import torch.distributed as dist
import train


def record_rank(rank, store, out):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    record.record(train.ddp(rank=0), out / f"rank-{rank}", detail=False)
    (out / f"rank-{rank}.et.json.gz").unlink()
    dist.destroy_process_group()


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("balanced")
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(record_rank, (f"{scratch}/store", folder), nprocs=2)
