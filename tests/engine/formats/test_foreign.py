import gzip
import io
import pickle
import zipfile

import pytest

from tests.build import run, saved


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "is empty."),
        (b"NVIDIA Tegra Profiler Report 1@\0\0", "Nsight Systems report"),
        (b"NVR\0\x04\0\0\0", "Nsight Compute report"),
        (b"SQLite format 3\0", "SQLite database"),
        (pickle.dumps({"segments": [], "device_traces": []}), "PyTorch memory snapshot"),
        (gzip.compress(pickle.dumps({"segments": []})), "PyTorch memory snapshot"),
        (zipped(data=pickle.dumps({"weight": 1}), version="3\n"), "or a checkpoint"),
        (b"\x18" + bytes(11) + b"\t" + bytes(8) + b"\x1a\rbrain.Event:2", "TensorBoard"),
        (b"\n\x0c\x32\x08\n\x06\x08\x06\x10\x95\x8a\x01\x50\x01" * 9, "Perfetto protobuf"),
        (b"\n\x90\x01\x12\t/host:CPU\x1a\x02\x08\x01", "XPlane"),
        (b"BZh91AY&SY", "bzip2: unpack it first"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "HTML page"),
        (b"[[1700000000, 1, 512, 3]]", "memory timeline"),
        (b'{"workload_graph": []}', "Chakra's C++ feeder"),
        (b'{"schemaVersion": 1, "deviceProp', "ends before its first event"),
        (b'{"nodes": [{"id": 1}], "links": []}', "is not a PyTorch trace"),
        (b"epoch 1, loss 0.25\n", "is not a PyTorch trace"),
    ],
)
def test_a_file_that_is_no_trace_is_named_for_what_it_is(content, words):
    result = run("summary", saved(content, "file.bin"))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr
