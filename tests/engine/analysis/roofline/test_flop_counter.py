"""Our FLOPs, read from a real recording, against those that PyTorch counts for the same run."""

import pytest

from et_engine import load

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.utils import flop_counter  # noqa: E402

MATRIX_FLOPS = (
    "SELECT sum(flops) FROM ops WHERE counted AND family IN ('product', 'convolution', 'attention')"
)


def ours(work, tmp_path):
    with torch.profiler.profile(record_shapes=True) as profile:
        work()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    return load(tmp_path / "trace.json").sql(MATRIX_FLOPS).item()


def theirs(work):
    with flop_counter.FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def training(model, *shape):
    return lambda: model(torch.ones(shape, requires_grad=True)).sum().backward()


MODELS = {
    "perceptron": lambda: training(
        nn.Sequential(nn.Linear(8, 24, bias=False), nn.GELU(), nn.Linear(24, 5, bias=False)),
        3,
        7,
        8,
    ),
    "broadcast": lambda: training(
        lambda x: x @ torch.ones(6, 5, 2, requires_grad=True), 4, 1, 3, 5
    ),
    "convolutions": lambda: training(
        nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
            nn.Conv2d(8, 4, (1, 3), dilation=2, bias=False),
            nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1, bias=False),
        ),
        *(2, 3, 17, 19),
    ),
    "conv1d": lambda: training(nn.Conv1d(4, 6, 5, bias=False), 2, 4, 21),
    "conv3d": lambda: training(nn.Conv3d(2, 3, 2, padding=1, bias=False), 2, 2, 4, 5, 6),
    "transformer": lambda: training(
        nn.TransformerEncoderLayer(16, 2, 32, dropout=0, bias=False, batch_first=True), 2, 9, 16
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_training_step_has_the_flops_that_torch_counts(name, tmp_path):
    work = MODELS[name]()
    with sdpa_kernel(SDPBackend.MATH):
        assert ours(work, tmp_path) == theirs(work) > 0


def test_a_bias_adds_one_flop_for_each_output_which_torch_leaves_out(tmp_path):
    def work():
        nn.Linear(8, 24)(torch.ones(5, 8))
        nn.Conv2d(3, 4, 3)(torch.ones(2, 3, 7, 7))

    assert ours(work, tmp_path) == theirs(work) + 5 * 24 + 2 * 4 * 5 * 5


def test_groups_divide_the_work_of_a_convolution(tmp_path):
    def work():
        nn.Conv2d(8, 12, 3, groups=4, bias=False)(torch.ones(2, 8, 7, 7))

    assert ours(work, tmp_path) == theirs(work) == 2 * (2 * 12 * 5 * 5) * (2 * 3 * 3)


@pytest.mark.parametrize("causal", [False, True])
def test_fused_attention_has_the_flops_of_torchs_formula_halved_if_causal(causal, tmp_path):
    shape = (2, 3, 10, 8)
    work = training(
        lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=causal), *shape
    )
    whole = flop_counter.sdpa_flop_count(shape, shape, shape)
    whole += flop_counter.sdpa_backward_flop_count(shape, shape, shape, shape)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert ours(work, tmp_path) == whole // (1 + causal)
