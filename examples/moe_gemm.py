"""A whole expert layer: eight experts, of which each token takes two."""

import amdkern
import torch
import torch.nn.functional as F

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
x = torch.randn(5, 256, **new)
w1, w2 = torch.randn(8, 2 * 128, 256, **new) / 16, torch.randn(8, 256, 128, **new) / 11
weights, ids = torch.randn(5, 8, **new).softmax(-1).topk(2)

result = amdkern.moe_gemm(x, w1, w2, weights, ids)

gate, up = torch.einsum("th,trih->tri", x.float(), w1[ids].float()).chunk(2, -1)
wanted = torch.einsum("tri,trhi,tr->th", F.silu(gate) * up, w2[ids].float(), weights.float())
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
