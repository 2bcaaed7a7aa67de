"""amdkern.nn.report."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn.utils.parametrize import ParametrizationList

from amdkern._torch.holders import Holder
from amdkern._torch.layer import SERVED, Layer, products_of, why_not_forward
from amdkern._torch.quant_linear import QuantLinear

_NO_PRODUCTS = torch.nn.Embedding, torch.nn.EmbeddingBag, ParametrizationList


class Row(NamedTuple):
    layer: str
    kind: str  # its class, and any format of its weights
    server: str  # "amdkern", "torch", "skipped", or "none" if no call was seen
    calls: int
    share: float | None  # of all the arithmetic that was counted
    reason: str | None


class Report(str):
    """A table. It has the same as `rows` and a `summary`, and amdkern's `share` of the arithmetic."""

    rows: list[Row]
    share: float | None
    summary: str

    def __repr__(self) -> str:
        return str(self)


def _kind_of(module: torch.nn.Module) -> str:
    formats: list[object] = []
    if isinstance(module, Holder):
        formats = [module.quantized(name).format for name in module._held_weights]
    elif isinstance(module, QuantLinear):
        formats = [module._held().format or str(module.weight.dtype).removeprefix("torch.")]
    return ", ".join(map(str, dict.fromkeys([type(module).__name__, *formats])))


def _matrix_size(module: torch.nn.Module) -> int:
    """Of the weights that it may multiply by. Others have one long axis at most, as a norm's do."""
    tensors = [
        *module.parameters(recurse=False),
        *(each for name, each in module.named_buffers(recurse=False) if "weight" in name),
    ]
    sizes = (
        each.numel()
        for each in tensors
        if not torch.nn.parameter.is_lazy(each) and sum(side > 1 for side in each.shape) > 1
    )
    return 0 if isinstance(module, _NO_PRODUCTS) else sum(sizes)


def _rows_of(name: str, module: torch.nn.Module, total: int) -> Iterator[Row]:
    kind = _kind_of(module)
    if not isinstance(module, Layer):
        if size := _matrix_size(module):
            yield Row(name, kind, "skipped", 0, None, f"not one of amdkern's layers; it has {size:,} weights")
        return
    for key, products in products_of(module).items():
        server, reason = (SERVED, None) if key == SERVED else ("torch", key)
        yield Row(name, kind, server, module.calls[key], products / total if total else None, reason)
    if not module.calls:
        yield Row(name, kind, "none", 0, None, why_not_forward(module) or "no eager call has reached amdkern")


def _table(rows: list[Row]) -> list[str]:
    cells = [("Layer", "Kind", "Served by", "Calls", "Arithmetic", "Why")]
    for row in rows:
        share = "" if row.share is None else f"{row.share:.1%}"
        cells.append(
            (row.layer or "(model)", row.kind, row.server, str(row.calls or ""), share, row.reason or "")
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(line, "<<<>><", widths, strict=True)
        ).rstrip()
        for line in cells
    ]


def _summary(rows: list[Row], products: Counter[str]) -> Iterator[str]:
    if total := products.total():
        yield f"amdkern served {products[SERVED] / total:.1%} of {2 * total / 1e9:.3g} GFLOP."
        for key, each in products.most_common():
            if key != SERVED:
                yield f"torch served {each / total:.1%}: {key}."
    else:
        yield "No eager call has been counted: run the model after replace()."
    for server, words in (("skipped", "skipped"), ("none", "with no call")):
        if found := sum(row.server == server for row in rows):
            yield f"Layers {words}, whose arithmetic is not counted: {found}."


def report(modules: dict[str, torch.nn.Module]) -> Report:
    products: Counter[str] = Counter()
    for module in modules.values():
        if isinstance(module, Layer):
            products.update(products_of(module))
    total = products.total()
    rows = [row for name, module in modules.items() for row in _rows_of(name, module, total)]
    summary = list(_summary(rows, products))
    made = Report("\n".join([*_table(rows), "", *summary]))
    made.summary = " ".join(summary)
    made.rows, made.share = rows, products[SERVED] / total if total else None
    return made
