"""One linear layer, as a language model decodes four tokens."""

import amdkern
import torch
import torch.nn.functional as F

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
x, weight, bias = torch.randn(4, 2048, **new), torch.randn(1024, 2048, **new), torch.randn(1024, **new)

result = amdkern.wvsplitk_gemm(x, weight, bias)

print(amdkern.explain(amdkern.wvsplitk_gemm, x, weight, bias))
wanted = F.linear(x.float(), weight.float(), bias.float())
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
