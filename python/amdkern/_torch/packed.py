"""Integer codes as checkpoints pack them into words, and their repacking into the kernels' rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from amdkern._torch.checkpoints import block_count, nibbles

# Where columns 0 to 7 lie among the nibbles of one of AWQ's words.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]

# Unpacked whole, a weight would take eight times its size. A small one is not worth many slices.
_SLICES, _LEAST_SLICE_CODES = 16, 1 << 18


def codes_in(words: Tensor, bits: int = 4, is_awq_order: bool = False) -> Tensor:
    """As uint8, along the last axis."""
    codes = words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
    codes = nibbles(codes) if bits == 4 else codes
    return torch.unflatten(codes, -1, (-1, 8))[..., _AWQ_PLACES].flatten(-2) if is_awq_order else codes


class Packed(NamedTuple):
    """A weight of `rows` by `columns`, less any padding of its words."""

    words: Tensor
    rows: int
    columns: int
    bits: int = 4
    packs_rows: bool = False  # the words are [K, N / 8], and not [N, K / 8]
    is_awq_order: bool = False
    flipped_bit: int = 0  # between two's complement and an offset
    order: Tensor | None = None  # to put the columns in

    def _codes(self, first: int, end: int) -> Tensor:
        """Of those rows, one in each byte."""
        if self.packs_rows:
            words = self.words[:, first // 8 : block_count(end, 8)]
            codes = codes_in(words, self.bits, self.is_awq_order).T[: end - first]
        else:
            codes = codes_in(self.words[first:end], self.bits, self.is_awq_order)[:, : self.columns]
        return (codes if self.order is None else codes[:, self.order]) ^ self.flipped_bit

    def repacked(self) -> Tensor:
        """As contiguous rows of bytes, the low nibble first."""
        if self.columns * self.bits % 8:
            raise ValueError(f"the weight has {self.columns} columns, but int4 must have an even number")
        data = self.words.new_empty((self.rows, self.columns * self.bits // 8), dtype=torch.uint8)
        step = 8 * block_count(max(self.rows // _SLICES, _LEAST_SLICE_CODES // max(self.columns, 1), 1), 8)
        for first in range(0, self.rows, step):
            end = min(first + step, self.rows)
            codes = self._codes(first, end)
            data[first:end] = codes[:, 0::2] | codes[:, 1::2] << 4 if self.bits == 4 else codes
        return data
