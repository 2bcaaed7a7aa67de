"""Tensor-parallel linear layers and an expert-parallel layer on two ranks, against one process.

Sharding is the engine's job. amdkern takes each rank's slices as they lie, and skips other ranks' experts.
"""

import tempfile

import amdkern
import torch
import torch.distributed as dist

RANKS, TOKENS, HIDDEN, INTERMEDIATE, EXPERTS = 2, 5, 256, 128, 8


def summed(partial: torch.Tensor) -> torch.Tensor:
    total = partial.float().cpu()
    dist.all_reduce(total)
    return total


def linear_layers(rank: int, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    up, down = x.new_empty(INTERMEDIATE, HIDDEN).normal_(), x.new_empty(HIDDEN, INTERMEDIATE).normal_()
    own = amdkern.wvsplitk_gemm(x, up.chunk(RANKS)[rank]).relu()
    partial = amdkern.wvsplitk_gemm(own, down.chunk(RANKS, dim=1)[rank], out_dtype=torch.float32)
    return summed(partial), amdkern.wvsplitk_gemm(amdkern.wvsplitk_gemm(x, up).relu(), down)


def expert_layer(rank: int, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    w1 = x.new_empty(EXPERTS, 2 * INTERMEDIATE, HIDDEN).normal_()
    w2 = x.new_empty(EXPERTS, HIDDEN, INTERMEDIATE).normal_()
    routes = x.new_empty(TOKENS, EXPERTS).normal_().softmax(-1).topk(2)
    ids = torch.arange(EXPERTS, device=x.device)
    expert_map = torch.where(ids % RANKS == rank, ids // RANKS, -1)
    partial = amdkern.moe_gemm(x, w1[rank::RANKS], w2[rank::RANKS], *routes, expert_map=expert_map)
    return summed(partial), amdkern.moe_gemm(x, w1, w2, *routes)


def run(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    device = f"cuda:{rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)  # so that both ranks make the same model
    x = torch.randn(TOKENS, HIDDEN, device=device, dtype=torch.bfloat16)
    for layer in (linear_layers, expert_layer):
        sharded, whole = layer(rank, x)
        error = (sharded - whole.cpu()).norm() / whole.float().norm().item()
        print(f"rank {rank}, {layer.__name__}: relative error {error:.5f}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as shared:
        torch.multiprocessing.spawn(run, (shared,), RANKS)
