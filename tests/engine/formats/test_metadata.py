import msgspec
import pytest

from et_engine.formats.et import metadata as et
from et_engine.formats.kineto import metadata as kineto
from et_engine.model.metadata import Device, Metadata, ProcessGroup
from tests.build import op, trace_of

GROUP = {"pg_name": "0", "backend_config": "cuda:nccl", "pg_size": 2, "ranks": [0, 1]}
HEADER = {
    "distributedInfo": {"backend": "nccl", "rank": 1, "world_size": 2, "pg_config": [GROUP]},
    "deviceProperties": [{"id": 0, "name": "A100", "numSms": 108, "computeMajor": 8}],
    "baseTimeNanoseconds": 1700,
    "cuda_runtime_version": 12040,
    "host_name": "node7",
    "with_stack": 1,
}


def test_a_kineto_header_reaches_the_trace():
    stated = trace_of(op("a", 0, 1), **HEADER).metadata
    assert (stated.rank, stated.world_size, stated.backend) == (1, 2, "nccl")
    assert stated.process_groups == (ProcessGroup("0", None, "cuda:nccl", 2, (0, 1)),)
    assert stated.devices == (Device(0, "A100", compute_major=8, processors=108),)
    assert (stated.base_ns, stated.host) == (1700, "node7")
    assert stated.versions == {"CUDA runtime": "12040"}
    assert [name for name, is_on in stated.options.items() if is_on] == ["with_stack"]


def test_an_et_states_its_schema_process_and_date():
    header = {"schema": "1.0.1", "pid": 7, "time": "2024-05-01 12:30:00", "et_tui": {"export": "x"}}
    expected = Metadata(schema="1.0.1", pid=7, date="2024-05-01 12:30:00", export="x")
    assert et.metadata_of(header) == expected


@pytest.mark.parametrize("ranks", [[0, 12], [0.0, 12.0], ["0", "12"], "[0, 12]"])
def test_members_are_read_however_a_tool_rewrote_them(ranks):
    header = {"distributedInfo": {"pg_config": [GROUP | {"ranks": ranks}]}}
    assert kineto.metadata_of(header).process_groups[0].ranks == (0, 12)


@pytest.mark.parametrize("odd", [None, -1, 10**30, 1.5, "\ud800", [[]], {"a": None}])
def test_odd_values_are_unknown_and_can_be_stored(odd):
    job = dict.fromkeys(HEADER["distributedInfo"], odd) | {"pg_config": [dict.fromkeys(GROUP, odd)]}
    for header in dict.fromkeys(HEADER, odd), {"distributedInfo": job}:
        stated = kineto.metadata_of(header)
        assert (stated.rank, stated.world_size, stated.base_ns, stated.devices) == (
            None,
            None,
            0,
            (),
        )
        assert msgspec.json.decode(msgspec.json.encode(stated), type=Metadata) == stated
