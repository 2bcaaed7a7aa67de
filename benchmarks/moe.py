"""moe_gemm on a GPU against an expert layer of torch's own operators, and against its floor."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import amdkern
import torch
import torch.nn.functional as F
from timing import gpu_microseconds, open_device

# Experts, top-k, H and I. DeepSeek's is one rank of eight.
MODELS = {
    "Qwen3-30B": (128, 8, 2048, 768),
    "DeepSeek-V3": (256, 8, 7168, 256),
    "Mixtral": (8, 2, 4096, 14336),
}
ROUTINGS = 8  # in turn, so that a few tokens do not find their experts in the L2


@dataclass(frozen=True)
class Ceilings:
    bytes_per_us: float
    flops_per_us: float


def torch_layer(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w1), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], w1.mT, ends).chunk(2, -1)
    sorted_rows = torch._grouped_mm(F.silu(gate) * up, w2.mT, ends)
    rows = torch.empty_like(sorted_rows).index_copy_(0, order, sorted_rows)
    return torch.bmm(weights.to(x.dtype)[:, None], rows.view(*ids.shape, -1))[:, 0]


def routings(tokens: int, experts: int, top_k: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    scores = torch.randn(ROUTINGS if tokens < 512 else 2, tokens, experts, device="cuda").softmax(-1)
    return list(zip(*scores.topk(top_k), strict=True))


def weights_of(experts: int, hidden: int, intermediate: int) -> tuple[torch.Tensor, torch.Tensor]:
    new = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    return new(experts, 2 * intermediate, hidden).mul_(hidden**-0.5), new(experts, hidden, intermediate).mul_(
        intermediate**-0.5
    )


def quantized(w1: torch.Tensor, w2: torch.Tensor, format: str) -> dict[str, Any]:
    quantize = (
        partial(amdkern.quantize_block, block=(128, 128))
        if format == "fp8"
        else partial(amdkern.quantize_mx, format=format)
    )
    return dict(zip(("w1", "w1_scale", "w2", "w2_scale"), (*quantize(w1), *quantize(w2)), strict=True))


def checked_calls(
    x: torch.Tensor, routes: list[Any], wanted: torch.Tensor, allowed: float, **given: Any
) -> list[Any]:
    calls = [
        partial(amdkern.moe_gemm, x, topk_weights=weights, topk_ids=ids, **given) for weights, ids in routes
    ]
    error = (calls[0]().float() - wanted).norm() / wanted.norm()
    if not error < allowed:
        raise SystemExit(f"wrong result for {len(x)} tokens: relative error {error}")
    return calls


def cells(
    shape: tuple[int, int, int, int], token_counts: list[int], ceilings: Ceilings
) -> Iterator[list[str]]:
    experts, top_k, hidden, intermediate = shape
    w1, w2 = weights_of(experts, hidden, intermediate)
    fp8, mxfp4 = quantized(w1, w2, "fp8"), quantized(w1, w2, "mxfp4")
    for tokens in token_counts:
        x, routes = w1.new_empty(tokens, hidden).normal_(), routings(tokens, experts, top_k)
        peer = [partial(torch_layer, x, w1, w2, *route) for route in routes]
        ours = partial(checked_calls, x, routes, peer[0]().float())
        contenders = [
            ours(2**-6, w1=w1, w2=w2),
            ours(2**-3, **fp8),
            ours(2**-3, **fp8, quantize_activations=True),
            ours(2**-1.5, **mxfp4),
        ]
        theirs, plain, *narrow = gpu_microseconds([peer, *contenders], rounds=7)
        used = sum(len(ids.unique()) for _, ids in routes) / len(routes)
        floor = (
            6
            * hidden
            * intermediate
            * max(used / ceilings.bytes_per_us, tokens * top_k / ceilings.flops_per_us)
        )
        yield [
            str(tokens),
            f"{plain:.0f} / {theirs:.0f} = {theirs / plain:.2f}x",
            f"{plain / floor:.2f}",
            *(f"{plain / each:.2f}x" for each in narrow),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 32, 512, 4096])
    parser.add_argument("--model", choices=MODELS, action="append", help="may be repeated")
    parser.add_argument(
        "--bandwidth", type=float, default=3.0, help="TB/s, for the floor; an H100's by default"
    )
    parser.add_argument("--rate", type=float, default=750, help="TFLOP/s in bf16, likewise")
    arguments, device = open_device(parser)
    if device == "cpu":
        parser.error("the peer needs a GPU")
    print("bf16 is amdkern's microseconds / torch's = speed-up. The last three are over amdkern's bf16.\n")
    print(
        "| Model | Tokens | bf16 | Over the floor | fp8 | fp8, activations too | MXFP4 |\n" + "|---" * 7 + "|"
    )
    for name in arguments.model or MODELS:
        for row in cells(
            MODELS[name], arguments.tokens, Ceilings(arguments.bandwidth * 1e6, arguments.rate * 1e6)
        ):
            print(f"| {name} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
