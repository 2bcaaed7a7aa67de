"""Holds the floor of amdkern's convolution plans against MIOpen's times on an MI300X. It needs no GPU."""

import argparse
import bz2
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod
from pathlib import Path

import amdkern
import torch
from floors import CACHE_BYTES_PER_MICROSECOND, DATA_SHEETS, LAUNCH_MICROSECONDS

CARD = "MI300X"
FIND_DB = Path("src/kernels/gfx942130.HIP.fdb.txt.bz2")  # of 0x130 CUs
LANES = 64  # that a CU's VALUs serve in a cycle

# Forward, 2-D and in 16 bits.
KEY = re.compile(
    r"(?P<channels>\d+)-(?P<size>\d+-\d+)-(?P<filter>\d+x\d+)-(?P<filters>\d+)-\d+-\d+-(?P<batch>\d+)"
    r"-(?P<padding>\d+x\d+)-(?P<stride>\d+x\d+)-(?P<dilation>\d+x\d+)-0-(?P<layout>NCHW|NHWC)(-N\w+-N\w+)?"
    r"-(FP16|BF16)-F(_g(?P<groups>\d+))?"
)


@dataclass(frozen=True)
class Convolution:
    batch: int
    channels: int
    filters: int
    groups: int
    size: tuple[int, ...]
    filter: tuple[int, ...]
    padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    layout: str


def times_in(path: Path) -> Iterator[tuple[Convolution, float]]:
    """Microseconds of each problem's fastest solver."""
    with bz2.open(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            name, _, solvers = line.strip().partition("=")
            if not (key := KEY.fullmatch(name)):
                continue
            try:
                best = min(float(solver.partition(":")[2].split(",")[0]) for solver in solvers.split(";"))
            except ValueError:
                raise ValueError(f"{path}, line {number}: a solver has no time") from None
            counts = (int(key[field] or 1) for field in ("batch", "channels", "filters", "groups"))
            pairs = (
                tuple(map(int, re.split("[x-]", key[field])))
                for field in ("size", "filter", "padding", "stride", "dilation")
            )
            if best > 0:
                yield Convolution(*counts, *pairs, key["layout"]), best * 1e3


def floor_of(conv: Convolution) -> float:
    """Launches, packing through the Infinity Cache, and the longer of the arithmetic and memory's traffic."""
    sheet, layout = (
        DATA_SHEETS[CARD],
        torch.channels_last if conv.layout == "NHWC" else torch.contiguous_format,
    )
    image, weight = (
        torch.empty(shape, dtype=torch.bfloat16, device="meta", memory_format=layout)
        for shape in (
            (conv.batch, conv.channels, *conv.size),
            (conv.filters, conv.channels // conv.groups, *conv.filter),
        )
    )
    call = "conv2d", image, weight, None, conv.stride, conv.padding, conv.dilation, conv.groups
    plan, outputs = amdkern.launches(*call, target=CARD), torch.conv2d(*call[1:]).numel()
    k = prod(weight.shape[1:])
    arithmetic = outputs * k / LANES / 2 / sheet.cus  # on packed fp32
    if tiled := [launch for launch in plan if launch.tile]:
        rows, columns, step = tiled[0].tile
        rounds = sum(ceil(launch.workgroups / sheet.cus) for launch in tiled)
        own_k = ceil(k / tiled[0].splits / min(step, 32)) * min(step, 32)
        arithmetic = (
            rounds
            * rows
            * min(columns, ceil(conv.filters / 16) * 16 if "shallow" in tiled[0].kernel else columns)
            * own_k
            / sheet.macs[16]
        )
    seen = prod(min(taps / stride, 1) for taps, stride in zip(conv.filter, conv.stride, strict=True))
    memory = (image.nbytes * seen + weight.nbytes + 2 * outputs) / sheet.bytes_per_microsecond
    passes = 2 * amdkern.workspace_size(*call, target=CARD) / CACHE_BYTES_PER_MICROSECOND
    return len(plan) * LAUNCH_MICROSECONDS + passes + max(arithmetic / sheet.mhz, memory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of https://github.com/ROCm/MIOpen")
    try:
        shares = [
            (floor_of(conv) / time, conv) for conv, time in times_in(parser.parse_args().checkout / FIND_DB)
        ]
    except (ValueError, OSError, EOFError) as error:
        parser.error(str(error))
    losses = [(share, conv) for share, conv in shares if share > 1]
    for share, conv in losses:
        print(f"{share:.2f} of MIOpen's time: {conv}")
    nearest = max((share for share, _ in shares), default=0)
    print(
        f"Our floor is over MIOpen's time on {len(losses)} of {len(shares)} convolutions,",
        f"and at most {nearest:.2f} of it.",
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
