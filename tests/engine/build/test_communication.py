import pytest

import et_engine
from tests.build import (
    et_roots,
    et_text,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    open_rank,
    run,
    run_json,
    saved,
    step,
    trace_of,
)

COMMUNICATING = [
    "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
    "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
    "void mscclKernel_Sum_half_LL<false>(int)",
    "void deep_ep::internode::notify_dispatch<false, 2>(int const*)",
    "void acme::ep::intranode::cached_notify_combine<8>(void**)",
    "void acme::internode_ll::combine<7168>(void*)",
    "_ZN7deep_ep9intranode8dispatchILi8EEEvPi",
    "void (anonymous namespace)::one_shot_all_reduce_kernel<float, 16, 4>(float**)",
    "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
    "void <unnamed>::two_shot_all_reduce_kernel<float, (int)16>(T1 **)",
    "void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8>(AllReduceParams)",
    "ar_fusion::moe::moefinalize_allreduce_fusion_kernel_oneshot_lamport",
    "void moeA2ACombineKernel<half, 8>(int)",
    "void vllm::cross_device_reduce_2stage<half, 8>(vllm::RankData*)",
    "void quickreduce::allreduce_prototype_twoshot<Q4>(half const*)",
    "nvshmemi_proxy_rma_entrypoint(void*)",
    "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
    "barrier_all_on_stream_kernel_warp()",
    "void sync_on_stream_kernel_threadgroup<(threadgroup_t)2>(int, int)",
    "void rdxn_on_stream_kernel<float, (rdxn_ops)5>(int, float*)",
    "void fcollect_on_stream_kernel<char>(int, char*)",
    "void broadcast_on_stream_kernel<char>(int, char*)",
    "void alltoall_on_stream_kernel<char>(int, char*)",
    "c10d::nvshmem_extension::allToAllV(void*, void*)",
    "void deep_ep::elastic::hybrid_dispatch_impl<true>(void*)",
    "void hybrid_ep::combine_kernel<2>(hybrid_ep::combine_kernel_param_t)",
    "hybrid_ep::device_sync_kernel(unsigned int*)",
    "EpDispatchIntraNodeKernel_bf16",
    "void mori::moe::EpCombineIntraNodeKernel<hip_bfloat16>(Args)",
    "_ZN5aiter33reduce_scatter_cross_device_storeIDF16bLi8EEEvPNS_8RankDataE",
    "void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<2, half>(Params)",
    "void sglang::allreduce_LL_1node<half>(mscclpp::MemoryChannelDeviceHandle*)",
    "oneccl_gather_small<float, 4, true, false>",
    "Allreduce_small_kernel<float, 4>",
    "hcom_batchSendRecv__128_4_1",
    "AivKernel",
    "aiv_broadcast_half",
    "reduce_local_inplace_kernel_bfloat16_sum",
    "void executionKernel<__half, mscclpp::LL16Packet>(int, mscclpp::DeviceExecutionPlan*)",
    "void a2a_dispatch_send_kernel<true, 16>(unsigned long)",
    "MoeDistributeDispatchV2",
]
COMPUTING = [
    "void flash::flash_fwd_splitkv_combine_kernel<Traits>(Params)",
    "void at::native::vectorized_gather_kernel<16, long>(char*)",
    "void deep_ep::internode::get_dispatch_layout<256, 32, 8>(long const*)",
    "triton_poi_fused_all_reduce_mul_3",
    "moe_combine_kernel",
    "void hybrid_ep::permute_kernel<512>(int)",
    "void deep_ep::elastic::dispatch_copy_epilogue_impl<true>(void*)",
    "deepep_post_reorder_triton_kernel",
    "_fwd_kernel_ep_gather",
    "Cher2AivKernel",
    "scale_on_stream_kernel(float*)",
    "small_gather_rows",
    "block_all_reduce_sum_f32_kernel",
    "void rms_kernel<AllReduceParams>(AllReduceParams)",
    "void cutlass::gemm::collective::dispatch<Policy>(Params)",
]


def launched(name, by="aten::mm", at=0, **args):
    return op(by, at, 30), launch(at + 10, 10, at + 1), kernel(name, at + 40, 50, at + 1, **args)


def kinds(trace):
    return dict(trace.nodes.filter(category="kernel").select("name", "kind").rows())


def test_names():
    names = COMMUNICATING + COMPUTING
    events = [each for at, name in enumerate(names) for each in launched(name, at=100 * at)]
    expected = dict.fromkeys(COMMUNICATING, "comm") | dict.fromkeys(COMPUTING, "kernel")
    assert kinds(trace_of(*events)) == expected


@pytest.mark.parametrize(
    ("by", "name", "kind"),
    [
        ("record_param_comms", "ring", "comm"),
        ("symm_mem::two_shot_all_reduce_", "ring", "comm"),
        ("_C_custom_ar::all_reduce", "ring", "comm"),
        ("c10d::allreduce_", "void at::native::unrolled_elementwise_kernel<F>(int)", "kernel"),
        ("vllm::all_reduce", "cast_to_half", "kernel"),
        ("symm_mem::fused_all_gather_matmul", "ring", "kernel"),
        ("fsdp::all_gather_copy_in", "ring", "kernel"),
        ("autograd::engine::evaluate_function: AllToAllBackward", "ring", "kernel"),
    ],
)
def test_the_op_that_launched_it(by, name, kind):
    assert kinds(trace_of(*launched(name, by))) == {name: kind}


def test_only_the_innermost_op_counts():
    trace = trace_of(op("c10d::allgather_", 0, 200), *launched("ring", "aten::cat", at=10))
    assert kinds(trace) == {"ring": "kernel"}


def test_metadata():
    assert kinds(trace_of(*launched("ring", **{"Collective name": "allreduce"}))) == {
        "ring": "comm"
    }


def test_an_et_plus():
    times = {"ts": 10, "inclusive_dur": 5}
    nodes = [
        node(3, "symm_mem::one_shot_all_reduce", 2) | times,
        node(4, "ring", 3) | times | {"cat": "kernel", "stream": 7},
        node(5, "aten::mm", 2) | times,
        node(6, COMMUNICATING[3], 5) | times | {"cat": "kernel", "stream": 7},
    ]
    found = kinds(open_rank(saved(et_text(*nodes, *et_roots()))))
    assert found == {"ring": "comm", COMMUNICATING[3]: "comm"}


@pytest.fixture
def own_kernel():
    events = *launched("void acme::swap_halo<2>(float*)"), *launched("gemm", at=100)
    return saved(kineto_text(step(1, 0, 200), *events))


@pytest.mark.parametrize("glob", ["swap_*", "acme::*", "*halo<2>*"])
def test_a_glob_adds_kernels_and_leaves_the_plain_index_alone(own_kernel, glob):
    def comm_ns(*flags):
        return run_json("summary", own_kernel, *flags)["device"]["comm_ns"]

    assert [comm_ns(), comm_ns("--comm", "other", "--comm", glob), comm_ns()] == [0, 50, 0]


def test_a_glob_changes_no_id_or_key(own_kernel):
    plain, marked = et_engine.load(own_kernel), et_engine.load(own_kernel, comm="swap_*")
    assert marked.nodes.filter(kind="comm").height == 1
    assert plain.nodes.drop("kind").equals(marked.nodes.drop("kind"))
    assert plain._job.trace().keys.files[0].key == marked._job.trace().keys.files[0].key


def test_a_glob_that_fits_nothing_is_named(own_kernel):
    trace = et_engine.load(own_kernel, comm=["swap_*", "swop_*"])
    assert trace.warnings == ["--comm 'swop_*' fits no kernel."]


def test_diff_reads_both_sides_with_the_options(own_kernel):
    result = run("diff", own_kernel, saved(own_kernel.read_text()), "--comm", "swop_*", "--text")
    assert "A and B: --comm 'swop_*' fits no kernel" in result.stderr


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("void rdxn_on_stream_kernel<float, (rdxn_ops)5>(int)", "all_reduce"),
        ("void fcollect_on_stream_kernel<char>(int)", "all_gather"),
        ("void sync_on_stream_kernel_threadgroup<(threadgroup_t)2>(int)", "barrier"),
        ("hcom_receive__101_0_1", "recv"),
    ],
)
def test_a_librarys_own_word_for_a_collective(name, kind):
    rows = run_json("collectives", saved(kineto_text(*launched(name))))["rows"]
    assert [row["kind"] for row in rows] == [kind]
