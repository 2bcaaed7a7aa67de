"""One stage of an expert layer, on rows that the engine has sorted."""

import amdkern
import torch

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
x, weights = torch.randn(10, 256, **new), torch.randn(3, 128, 256, **new)
ends = torch.tensor([4, 4, 10], dtype=torch.int32, device=x.device)  # the second expert has no rows

result = amdkern.grouped_gemm(x, weights, ends)

wanted = torch.cat([x[:4].float() @ weights[0].float().T, x[4:].float() @ weights[2].float().T])
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
