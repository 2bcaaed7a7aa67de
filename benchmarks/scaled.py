"""The scaled GEMMs on a GPU: MX against F.linear in bf16, and blocks against _scaled_mm."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import amdkern
import torch
import torch.nn.functional as F
from timing import gpu_microseconds, open_device

SHAPES = [(16, 8192, 8192), (128, 8192, 8192), (4096, 4096, 4096), (8192, 8192, 8192)]
ROTATED_BYTES = 400e6  # of the smallest format, so that no cache holds a weight until its next turn

Call = Callable[[], torch.Tensor]


def check(result: torch.Tensor, a: torch.Tensor, b: torch.Tensor, name: str) -> None:
    wanted = F.linear(a[:256].float(), b.float())
    error = (result[:256].float() - wanted).norm() / wanted.norm()
    if not error < 2**-8:
        raise SystemExit(f"wrong result for {name}: relative error {error}")


def dequantize_blocks(data: torch.Tensor, scale: torch.Tensor, rows: int) -> torch.Tensor:
    return (
        data.float()
        * scale.repeat_interleave(rows, 0).repeat_interleave(128, 1)[: len(data), : data.shape[1]]
    )


def mx_calls(x: torch.Tensor, weights: list[torch.Tensor], format: str, **options: Any) -> list[Call]:
    (a, a_scale), quantized = amdkern.quantize_mx(x), [amdkern.quantize_mx(each, format) for each in weights]
    calls = [partial(amdkern.mxfp8_gemm, a, b, a_scale, b_scale, **options) for b, b_scale in quantized]
    check(calls[0](), amdkern.dequantize_mx(a, a_scale), amdkern.dequantize_mx(*quantized[0]), format)
    return calls


def block_calls(
    x: torch.Tensor, weights: list[torch.Tensor], **options: Any
) -> tuple[list[Call], list[Call]]:
    """Ours, and torch's with the scales in the layout that it asks for."""
    (a, a_scale), quantized = (
        amdkern.quantize_block(x),
        [amdkern.quantize_block(each, (128, 128)) for each in weights],
    )
    ours = [partial(amdkern.blockscale_gemm, a, b, a_scale, b_scale, **options) for b, b_scale in quantized]
    check(ours[0](), dequantize_blocks(a, a_scale, 1), dequantize_blocks(*quantized[0], 128), "blocks")
    by_columns = a_scale.T.contiguous().T
    return ours, [
        partial(torch._scaled_mm, a, b.T, by_columns, b_scale.T, out_dtype=torch.bfloat16)
        for b, b_scale in quantized
    ]


def operands(m: int, n: int, k: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
    new = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    return new(m, k), [new(n, k) for _ in range(min(max(round(ROTATED_BYTES / (n * k)), 2), 100))]


def cells(m: int, n: int, k: int) -> Iterator[str]:
    x, weights = operands(m, n, k)
    linear = [partial(F.linear, x, weight) for weight in weights]
    pairs = [(mx_calls(x, weights, format), linear) for format in ("mxfp8", "mxfp4")] + [
        block_calls(x, weights)
    ]
    for pair in pairs:
        ours, theirs = gpu_microseconds(pair)
        yield f"{ours:.1f} / {theirs:.1f} = {theirs / ours:.2f}x"
    yield f"{max(amdkern.workspace_size(ours[0].func, *ours[0].args) for ours, _ in pairs) / 2**20:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--shape", type=int, nargs=3, action="append", metavar=("M", "N", "K"), help="may be repeated"
    )
    arguments, device = open_device(parser)
    if device == "cpu":
        parser.error("the peers need a GPU")
    print("Each cell: amdkern's microseconds / its peer's = speed-up\n")
    print("| M, N, K | MXFP8 | MXFP8 by MXFP4 | Block scales | Workspace, MiB |\n|---|---|---|---|---|")
    for shape in arguments.shape or SHAPES:
        print(f"| {', '.join(map(str, shape))} |", " | ".join(cells(*shape)), "|", flush=True)


if __name__ == "__main__":
    main()
