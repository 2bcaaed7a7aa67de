"""Lower bounds on the time of a grid of tiles, at the rates of AMD's data sheets. None is a timing."""

import functools
from dataclasses import dataclass
from math import ceil, exp, lgamma, log
from typing import NamedTuple


@dataclass(frozen=True)
class DataSheet:
    cus: int
    mhz: float  # with boost
    bytes_per_microsecond: float
    macs: dict[int, int]  # a CU's multiply-adds in a cycle, by the bits of what it multiplies


DATA_SHEETS = {
    "MI300X": DataSheet(304, 2100, 5.3e6, {16: 1024, 8: 2048}),
    "MI325X": DataSheet(304, 2100, 6e6, {16: 1024, 8: 2048}),
    "MI355X": DataSheet(256, 2400, 8e6, {16: 2048, 8: 4096, 4: 8192}),
}

# Each errs on the quick side, so that a floor stays one.
LAUNCH_MICROSECONDS = 1.5  # the shortest kernel in AITER's tables takes 2.4
CU_BYTES_PER_CYCLE = 128
CACHE_BYTES_PER_MICROSECOND = 17e6  # as if partial sums never left the Infinity Cache


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    splits: int
    product_bits: int


def gemm_workgroups(m: int, n: int, tiling: Tiling) -> int:
    return ceil(m / tiling.m) * ceil(n / tiling.n) * tiling.splits


class Terms(NamedTuple):
    """What can bound a kernel: its matrix units, the bytes into a CU, and those from memory."""

    matrix: float
    feed: float
    memory: float


WHOLE_RATES = Terms(1, 1, 1)


def gemm_terms(sheet: DataSheet, m: int, n: int, k: int, bits: float, tiling: Tiling) -> Terms:
    """Microseconds on the busiest CU."""
    rounds, own_k = ceil(gemm_workgroups(m, n, tiling) / sheet.cus), k / tiling.splits
    matrix = rounds * tiling.m * tiling.n * own_k / sheet.macs[tiling.product_bits] / sheet.mhz
    # With one row of tiles, A may stay in a CU's cache.
    a_rows = m if m <= tiling.m else rounds * m / ceil(m / tiling.m)
    feed = (a_rows + rounds * min(tiling.n, n)) * own_k * bits / 8 / CU_BYTES_PER_CYCLE / sheet.mhz
    memory = ((m + n) * k * bits / 8 + 2 * m * n) / sheet.bytes_per_microsecond
    return Terms(matrix, feed, memory)


def gemm_floor(terms: Terms, outputs: int, splits: int, shares: Terms = WHOLE_RATES) -> float:
    """At those shares of the rates. Splits of K pay for their partial sums, and a launch that adds them."""
    partial_sums = LAUNCH_MICROSECONDS + 8 * outputs * splits / CACHE_BYTES_PER_MICROSECOND
    longest = max(time / share for time, share in zip(terms, shares, strict=True))
    return LAUNCH_MICROSECONDS + longest + (partial_sums if splits > 1 else 0)


@functools.cache
def mean_tiles(tokens: int, chance: float, rows: int) -> float:
    """Of one expert, which each token picks with that chance. AITER's tuner routes at random too."""
    if chance >= 1:
        return ceil(tokens / rows)
    mean = tokens * chance
    reach = 8 * mean**0.5 + 8

    def probability(count: int) -> float:
        ways = lgamma(tokens + 1) - lgamma(count + 1) - lgamma(tokens - count + 1)
        return exp(ways + count * log(chance) + (tokens - count) * log(1 - chance))

    counts = range(max(int(mean - reach), 1), min(int(mean + reach), tokens) + 1)
    return sum(ceil(count / rows) * probability(count) for count in counts)


def grouped_floor(
    sheet: DataSheet, tokens: int, experts: int, top_k: int, n: int, k: int, bits: float, tiling: Tiling
) -> float:
    """Of one of an expert layer's GEMMs. Its count of tiles is a mean, so it is not rounded up to rounds."""
    chance = top_k / experts
    macs = experts * mean_tiles(tokens, chance, tiling.m) * tiling.m * n * k
    matrix = macs / sheet.cus / sheet.macs[tiling.product_bits] / sheet.mhz
    memory = experts * mean_tiles(tokens, chance, tokens) * n * k * bits / 8 / sheet.bytes_per_microsecond
    return LAUNCH_MICROSECONDS + max(matrix, memory)
