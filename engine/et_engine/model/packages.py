"""Tell an installed package's file from the user's, after the profiler has cut its path short.

The profiler strips the entries of `sys.path`, so `site-packages/timm/mlp.py` and the user's
`project/models/mlp.py` arrive as `timm/mlp.py` and `models/mlp.py`.
"""

import os
import re
import sys
from functools import cache
from pathlib import Path

_WELL_KNOWN = {
    "models": "transformers diffusers timm peft trl tokenizers safetensors sentence_transformers "
    "huggingface_hub torchvision torchaudio torchtext torchrec torch_geometric dgl fairseq "
    "open_clip ultralytics detectron2 mmcv mmengine monai kornia einops tiktoken sentencepiece",
    "training": "accelerate deepspeed lightning pytorch_lightning lightning_fabric ignite fastai "
    "lightning_utilities megatron nemo composer colossalai fairscale torchtitan torchtune "
    "torchmetrics torchdata torchao optimum unsloth unsloth_zoo axolotl llamafactory verl horovod",
    "serving": "vllm sglang sgl_kernel tensorrt tensorrt_llm lmdeploy lmcache xgrammar outlines "
    "compressed_tensors ray fastapi starlette uvicorn uvloop anyio aiohttp grpc zmq msgspec",
    "kernels": "flash_attn flashinfer xformers apex transformer_engine bitsandbytes liger_kernel "
    "triton_kernels aiter deep_gemm deep_ep fbgemm_gpu mamba_ssm cutlass cupy numba nvtx "
    "torch_npu torch_xla intel_extension_for_pytorch",
    "data": "pandas scipy sklearn pyarrow polars PIL cv2 albumentations librosa webdataset h5py "
    "fsspec matplotlib networkx joblib dill multiprocess cloudpickle regex yaml jinja2 google",
    "running": "wandb mlflow tensorboard tensorboardX hydra omegaconf absl click fire typer rich "
    "loguru psutil pydantic requests urllib3 httpx packaging setuptools pkg_resources "
    "_distutils_hack importlib_metadata prometheus_client opentelemetry _pytest pluggy "
    "IPython ipykernel tornado traitlets debugpy",
}
_PACKAGES = frozenset(" ".join(_WELL_KNOWN.values()).split())
# Many a project has a `datasets` folder of its own, so that package is known by its files.
_FILES = re.compile(
    r"(six|decorator|pynvml|torch_guard|ipykernel_launcher)\.py"
    r"|datasets/(arrow_\w+|iterable_dataset|fingerprint|table|(formatting|features)/\w+)\.py"
)


def is_installed(path: str) -> bool:
    """Whether a relative path is in a well-known package, or is a file of one installed here."""
    top, slash, _ = path.partition("/")
    if (slash and top in _PACKAGES) or _FILES.fullmatch(path):
        return True
    return any(os.path.isfile(folder / path) for folder in _folders_by_entry().get(top, ()))  # noqa: PTH113


def package_folders() -> list[Path]:
    """Those of the active virtualenv or conda environment, then our own."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    active = [path for root in prefixes for path in Path(root).glob("lib/*/site-packages")]
    return [*active, *(Path(entry) for entry in sys.path if entry.endswith("-packages"))]


@cache
def _folders_by_entry() -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for folder in package_folders():
        for entry in folder.glob("*"):
            found.setdefault(entry.name, []).append(folder)
    return found
