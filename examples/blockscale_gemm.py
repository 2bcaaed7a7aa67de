"""An fp8 weight with a scale for each 128 x 128, as DeepSeek's and Qwen's checkpoints have."""

import amdkern
import torch

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
x = torch.randn(32, 1024, **new)
weight, weight_scale_inv = amdkern.quantize_block(torch.randn(512, 1024, **new), (128, 128))

result = amdkern.blockscale_gemm(x, weight, None, weight_scale_inv)  # or quantize_block(x), for fp8 by fp8

wanted = x.float() @ (weight.float() * weight_scale_inv.kron(weight_scale_inv.new_ones(128, 128))).T
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
