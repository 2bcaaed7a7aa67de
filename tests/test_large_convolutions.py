"""Tensors past 2 GB, on a real GPU. Every output is held to torch's, which is computed a strip at a time."""

import amdkern
import pytest
import torch
import torch.nn.functional as F
from support.convolution import LAYOUTS, convolve, operation, plan_of

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and amdkern.device_info().target), reason="needs a GPU"
)
STRIP_ELEMENTS = 1 << 27

# The input's shape and the weight's. The padding keeps the size.
CASES = {
    "1-D": ((1, 256, 4_200_000), (256, 256, 3)),
    "2-D": ((1, 256, 4096, 2048), (256, 256, 3, 3)),
    "batch, groups and odd sizes": ((3, 130, 2349, 2351), (134, 65, 3, 3)),
    "3-D": ((1, 64, 33, 1024, 1024), (64, 64, 3, 3, 3)),
    "depthwise": ((1, 136, 4096, 4096), (136, 1, 3, 3)),
    "first layer": ((1, 3, 6000, 6000), (64, 3, 3, 3)),
}


def small_integers(shape, layout):
    """Their sums are exact in float32, whatever the order."""
    stored = shape if layout == "nchw" else (shape[0], *shape[2:], shape[1])
    values = torch.empty(stored, device="cuda", dtype=torch.bfloat16).random_(-2, 3)
    return values if layout == "nchw" else values.movedim(-1, 1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES)
def test_every_output_equals_torchs(case, layout):
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GiB")
    x, weight = (small_integers(shape, layout) for shape in CASES[case])
    rank, groups = weight.dim() - 2, x.shape[1] // weight.shape[1]
    assert "parts" in plan_of(x, weight, padding=1, groups=groups)
    assert amdkern.workspace_size(operation(weight), x, weight, padding=1, groups=groups) <= 1 << 30
    result = convolve(x, weight, padding=1, groups=groups)

    length = x.shape[2]
    step = max(STRIP_ELEMENTS * length // result.numel(), 1)
    for start in range(0, length, step):
        end = min(start + step, length)
        strip = F.pad(
            x[:, :, max(start - 1, 0) : end + 1], [1, 1] * (rank - 1) + [int(start == 0), int(end == length)]
        )
        wanted = getattr(F, f"conv{rank}d")(strip.float(), weight.float(), groups=groups)
        assert torch.equal(result[:, :, start:end], wanted.round().bfloat16())
