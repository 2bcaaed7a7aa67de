"""Times moe_gemm in bf16 against vLLM's Triton kernel, with the tiles that vLLM tuned for this card.

It needs vLLM's files but none of its dependencies. Only our time includes the sort of the routes.
"""

import argparse
import ast
import importlib.util
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import amdkern
import torch
import triton
import triton.language as tl
from amdkern.profiler.case import Data
from amdkern.profiler.experts import Moe
from amdkern.profiler.timing import Timer, medians
from torch import Tensor

# Experts, top-k, H and I, of one rank: Qwen3-235B, Mixtral, Qwen2-57B and Qwen3-Next.
LAYERS = ((128, 8, 4096, 384), (8, 2, 4096, 3584), (64, 8, 3584, 1280), (512, 10, 2048, 256))
TOKENS = (1, 4, 16, 64, 256)
TURNS = 16  # routings, which between them read far more weights than a cache holds
SIDE = 1024  # of the two small kernels' blocks


@triton.jit
def _gate(hidden: tl.tensor, out: tl.tensor, width: tl.tensor, side: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * side + tl.arange(0, side)
    gate = tl.load(hidden + 2 * row * width + columns, columns < width).to(tl.float32)
    up = tl.load(hidden + (2 * row + 1) * width + columns, columns < width)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, columns < width)


@triton.jit
def _add_routes(
    rows: tl.tensor, out: tl.tensor, width: tl.tensor, top_k: tl.constexpr, side: tl.constexpr
) -> None:
    token, columns = tl.program_id(0), tl.program_id(1) * side + tl.arange(0, side)
    total = tl.zeros([side], tl.float32)
    for choice in tl.static_range(top_k):
        total += tl.load(rows + (token * top_k + choice) * width + columns, columns < width)
    tl.store(out + token * width + columns, total, columns < width)


def load_kernel(source: Path, folder: Path) -> Any:
    """Triton reads a kernel from its file, so the two functions are given one of their own."""
    wanted = ("write_zeros_to_output", "fused_moe_kernel")
    functions = [node for node in ast.parse(source.read_text()).body if getattr(node, "name", "") in wanted]
    path = folder / "fused_moe.py"
    path.write_text("\n".join(["import triton, triton.language as tl", *map(ast.unparse, functions)]))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.fused_moe_kernel


def tuned_tiles(configs: Path, case: Moe) -> dict[str, int]:
    card = torch.cuda.get_device_name().replace(" ", "_")
    by_tokens = json.loads(
        (configs / f"E={case.experts},N={case.intermediate},device_name={card}.json").read_text()
    )
    nearest = min(filter(str.isdigit, by_tokens), key=lambda tokens: abs(int(tokens) - case.tokens))
    return {**by_tokens[nearest], "SPLIT_K": 1}


def in_blocks(ids: Tensor, experts: int, height: int) -> dict[str, Any]:
    """The routes, sorted and padded as vLLM would leave them; or as they are, where it skips that."""
    routes = ids.flatten().int()
    order, owners, rows = None, routes, len(routes) * height
    if 4 * len(routes) > experts:
        runs = [(routes == expert).nonzero()[:, 0] for expert in range(experts)]
        runs = [torch.nn.functional.pad(run, (0, -len(run) % height), value=len(routes)) for run in runs]
        order = torch.cat(runs).int()
        owners, rows = (
            torch.repeat_interleave(routes.new_tensor([len(run) // height for run in runs])),
            len(order),
        )
    return {
        "sorted_token_ids_ptr": order,
        "expert_ids_ptr": owners,
        "num_tokens_post_padded_ptr": routes.new_tensor([rows]),
        "EM": rows,
        "num_valid_tokens": len(routes),
        "naive_block_assignment": order is None,
    }


def vllms_layer(
    kernel: Any, tiles: dict[str, int], blocks: dict[str, Any], operands: dict[str, Any]
) -> Tensor:
    x, weights = operands["x"], operands["topk_weights"]

    def gemm(a: Tensor, b: Tensor, top_k: int) -> Tensor:
        _, n, k = b.shape
        c = a.new_empty(weights.numel(), n)
        given = dict.fromkeys(kernel.arg_names, 0) | blocks | tiles
        given |= dict.fromkeys(("a_desc", "b_desc", "b_bias_ptr", "a_scale_ptr", "b_scale_ptr"))
        given |= {
            "a_ptr": a,
            "b_ptr": b,
            "c_ptr": c,
            "topk_weights_ptr": weights,
            "N": n,
            "K": k,
            "top_k": top_k,
        }
        given |= {"stride_am": k, "stride_ak": 1, "stride_be": n * k, "stride_bk": 1, "stride_bn": k}
        given |= {
            "stride_cm": n,
            "stride_cn": 1,
            "MUL_ROUTED_WEIGHT": a is not x,
            "compute_type": tl.bfloat16,
        }
        kernel[(blocks["EM"] // tiles["BLOCK_SIZE_M"] * triton.cdiv(n, tiles["BLOCK_SIZE_N"]),)](**given)
        return c

    hidden, out = gemm(x, operands["w1"], weights.shape[1]), torch.empty_like(x)
    gated = x.new_empty(len(hidden), hidden.shape[1] // 2)
    _gate[len(gated), triton.cdiv(gated.shape[1], SIDE)](hidden, gated, gated.shape[1], SIDE)
    rows = gemm(gated, operands["w2"], 1)
    _add_routes[len(x), triton.cdiv(x.shape[1], SIDE)](rows, out, x.shape[1], weights.shape[1], SIDE)
    return out


def compare(kernel: Any, configs: Path, case: Moe) -> list[float]:
    """Microseconds of amdkern and of vLLM."""
    device, tiles = torch.device("cuda"), tuned_tiles(configs, case)
    data = Data(device, False)
    first = case.operands(data)
    turns = [case.arguments(case.next_turn(first, data)) for _ in range(TURNS)]
    blocks = [in_blocks(turn["topk_ids"], case.experts, tiles["BLOCK_SIZE_M"]) for turn in turns]
    ours = Timer([partial(amdkern.moe_gemm, **turn) for turn in turns], "graph", device)
    theirs = Timer(
        [partial(vllms_layer, kernel, tiles, *each) for each in zip(blocks, turns, strict=True)],
        "graph",
        device,
    )
    times = medians([ours, theirs], 1, 7)
    result, wanted = ours.results[-1].float(), theirs.results[-1].float()
    if not (result - wanted).norm() < 0.02 * wanted.norm():
        raise AssertionError(f"the results of {case} differ")
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="the folder vllm/ of an installed or unpacked wheel")
    fused_moe = parser.parse_args().package / "model_executor" / "layers" / "fused_moe"
    if not (fused_moe / "fused_moe.py").is_file():
        parser.error(f"{fused_moe} has no fused_moe.py")
    speedups = []
    print("| Experts | H | I | Tokens | amdkern, us | vLLM, us | Speed-up |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        kernel = load_kernel(fused_moe / "fused_moe.py", Path(folder))
        for experts, top_k, hidden, intermediate in LAYERS:
            for tokens in TOKENS:
                case = Moe(
                    tokens=tokens, experts=experts, top_k=top_k, hidden=hidden, intermediate=intermediate
                )
                ours, theirs = compare(kernel, fused_moe / "configs", case)
                speedups.append(theirs / ours)
                sizes = f"{experts} | {hidden} | {intermediate} | {tokens}"
                print(f"| {sizes} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}x |")
    print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
