"""The inputs that torch tests its own operators with, on the CPU and on a GPU."""

import amdkern
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

OURS = {
    "matmul": amdkern.gemm,
    "bmm": amdkern.gemm,
    "einsum": lambda operands, equation: amdkern.contract(equation, *operands),
    "nn.functional.unfold": amdkern.im2col,
    **{
        f"nn.functional.conv_transpose{rank}d": getattr(amdkern, f"conv_transpose{rank}d")
        for rank in (1, 2, 3)
    },
}


@pytest.mark.parametrize("name", OURS)
def test_torchs_own_inputs(backend, dtype, name):
    info = next(each for each in op_db if each.name == name and not each.variant_test_name)
    samples = [
        each for each in info.sample_inputs(backend.device, dtype) if name != "einsum" or len(each.input) == 2
    ]
    assert len(samples) > (name != "bmm")
    for sample in samples:
        exact = sample.transform(lambda each: each.cpu().double() if torch.is_tensor(each) else each)
        wanted, result = (
            info(exact.input, *exact.args, **exact.kwargs),
            OURS[name](sample.input, *sample.args, **sample.kwargs),
        )
        largest = float(wanted.abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(
            result.cpu().double(), wanted, rtol=torch.finfo(dtype).eps / 2, atol=largest * 2**-19
        )
