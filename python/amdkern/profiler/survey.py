"""A hundred shapes drawn from public models. They judge the plans, so no plan may be fitted to them."""

import random
from itertools import product

from amdkern.profiler.case import Case
from amdkern.profiler.convolutions import Conv2d
from amdkern.profiler.experts import Moe
from amdkern.profiler.gemms import Blockscale, Mxfp8, Wvsplitk

# The hidden size, the MLP's, and the widths of the queries and of the keys.
_LANGUAGE_MODELS = {
    "Llama-2-7B": (4096, 11008, 4096, 4096),
    "Mistral-7B": (4096, 14336, 4096, 1024),
    "Gemma-7B": (3072, 24576, 4096, 4096),
    "Phi-3-mini": (3072, 8192, 3072, 3072),
    "SmolLM3-3B": (2048, 11008, 2048, 512),
    "Command R": (8192, 22528, 8192, 8192),
}

# Experts, top-k, H and I.
_EXPERT_MODELS = {
    "Qwen1.5-MoE-A2.7B": (60, 4, 2048, 1408),
    "Phi-3.5-MoE": (16, 2, 4096, 6400),
    "gpt-oss-120b": (128, 4, 2880, 2880),
}

_TOKENS = (1, 2, 3, 8, 13, 24, 48, 100, 300, 1000, 4096)
_BATCHES = (1, 4, 24)


def _linear_layers() -> list[tuple[int, int]]:
    """N and K, with projections that share an input merged, as engines run them."""
    layers = set()
    for hidden, mlp, queries, keys in _LANGUAGE_MODELS.values():
        layers |= {(queries + 2 * keys, hidden), (hidden, queries), (2 * mlp, hidden), (hidden, mlp)}
    return sorted(layers)


def _image_layers() -> list[tuple[int, int, int, int, int]]:
    """C, H = W, K, the filter's side and the stride: ResNet-50's, and those of Stable Diffusion's U-Net."""
    layers = []
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        layers += [(width, side, width, 3, 1), (width, side, 4 * width, 1, 1), (4 * width, side, width, 1, 1)]
    for width, side in ((320, 64), (640, 32), (1280, 16)):
        layers += [(width, side, width, 3, 1), (width, side, width, 3, 2), (2 * width, side, width, 3, 1)]
    return layers


def draw_survey() -> list[Case]:
    rng = random.Random(0)
    cases: list[Case] = []
    for gemm, count in ((Wvsplitk, 40), (Mxfp8, 12), (Blockscale, 12)):
        drawn = rng.sample(list(product(_TOKENS, _linear_layers())), count)
        cases += [gemm(m=m, n=n, k=k) for m, (n, k) in drawn]
    for batch, layer, layout in rng.sample(list(product(_BATCHES, _image_layers(), ("nchw", "nhwc"))), 26):
        cases.append(Conv2d.square((batch, *layer), layout=layout, bias=True))
    for tokens, model in rng.sample(list(product(_TOKENS, _EXPERT_MODELS.values())), 10):
        experts, top_k, hidden, intermediate = model
        cases.append(
            Moe(tokens=tokens, experts=experts, top_k=top_k, hidden=hidden, intermediate=intermediate)
        )
    return cases
