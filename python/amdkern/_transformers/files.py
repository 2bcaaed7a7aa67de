"""A checkpoint's tensors, each read only when it is asked for."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor


class Files(Mapping[str, Tensor]):
    def __init__(self, paths: Sequence[str]) -> None:
        self._sources: dict[str, Any] = {}
        for path in paths:
            if str(path).endswith(".safetensors"):
                # A mapping's pages would count as this process's memory, beside their repacked copy.
                file: Any = safe_open(path, "pt", backend="pread")
                self._sources |= dict.fromkeys(file.keys(), file)
            else:
                self._sources |= torch.load(path, "cpu", weights_only=True, mmap=True)

    def __getitem__(self, name: str) -> Tensor:
        source = self._sources[name]
        tensor: Tensor = source.clone() if isinstance(source, Tensor) else source.get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def element_bits(self, name: str) -> int:
        source = self._sources[name]
        if isinstance(source, Tensor):
            return 8 * source.itemsize
        return int(re.findall(r"\d+|$", source.get_slice(name).get_dtype())[0] or 8)  # of F8_E4M3 or I32, say

    def byte_count(self, name: str) -> int:
        source = self._sources[name]
        shape = source.shape if isinstance(source, Tensor) else source.get_slice(name).get_shape()
        return math.prod(shape) * self.element_bits(name) // 8
