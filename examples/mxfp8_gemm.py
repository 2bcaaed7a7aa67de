"""MXFP8 activations by an MXFP4 weight, with the quantisers that make them."""

import amdkern
import torch

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
a, a_scale = amdkern.quantize_mx(torch.randn(32, 1024, **new))
b, b_scale = amdkern.quantize_mx(torch.randn(512, 1024, **new), "mxfp4")  # or a checkpoint's two tensors

result = amdkern.mxfp8_gemm(a, b, a_scale, b_scale)

wanted = amdkern.dequantize_mx(a, a_scale).float() @ amdkern.dequantize_mx(b, b_scale).float().T
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
