"""Reads the sources of one parameter into the module that holds it."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from amdkern._api.explain import explain
from amdkern._api.weights import Quantized
from amdkern._torch import holders, loaders, stacking, writers
from amdkern._torch.checkpoints import block_count, is_fp4
from amdkern._torch.loaders import Config
from amdkern._torch.weights import Weight, described
from amdkern._transformers.files import Files
from amdkern._transformers.sources import Source


def reserve(module: Any, name: str, sources: list[Source], files: Files) -> None:
    """Stands in with as many bytes, which transformers counts for its device map and then places."""
    size = sum(files.byte_count(source.prefix + each) for source in sources for each in source.names)
    holders.hold(module, name, Weight(torch.empty(size, dtype=torch.uint8, device="meta")))


def free(module: Any, name: str) -> None:
    """What reserve() took, now that its device is known."""
    holders.hold(module, name, Weight(module.quantized(name).data.new_empty(0)))


def _tensors_of(
    source: Source, files: Files, device: torch.device, has_bias: bool = False
) -> dict[str, Tensor]:
    """transformers loads the bias of a layer that has one."""
    tensors = {name: files[source.prefix + name] for name in source.names if name != "bias" or not has_bias}
    is_derived = {name: source.is_fused or name in writers.DERIVED for name in tensors}
    source.like = {name: each.to("meta") for name, each in tensors.items() if is_derived[name]}
    source.kept = {name: each for name, each in tensors.items() if not is_derived[name]}
    return {source.prefix + name: each.to(device) for name, each in tensors.items()}


def _fused(tensors: Mapping[str, Tensor], config: Config, is_gated: bool) -> Quantized:
    data, scale = tensors.values()
    if is_fp4(data):
        return Quantized(data.flatten(2), scale, "mxfp4")
    rows, block = data.shape[1], config.get("weight_block_size")
    if not block:
        scale = scale.reshape(len(data), -1)
    restarts = is_gated and scale.shape[1] == (2 * block_count(rows // 2, block[0]) if block else 2)
    if block and scale.shape[1] == block_count(rows, block[0]):  # transformers then lets them run on
        restarts = False
    return Quantized(data, scale, "fp8", block=block, parts=(rows // 2,) * 2 if restarts else (rows,))


def _of_expert(source: Source, files: Files, config: Config, device: torch.device) -> Quantized:
    loaded = loaders.load(_tensors_of(source, files, device), config, source.prefix, False)
    if loaded.input_order is not None or (loaded.bias is not None and loaded.bias.any()):
        raise ValueError(
            f"{source.prefix.rstrip('.')} has act-order or a bias, but an expert may have neither"
        )
    return loaded.weight


def _experts(sources: list[Source], count: int, *where: Any) -> Quantized:
    sources.sort(key=lambda source: (source.expert, source.place))
    parts = max(source.place for source in sources) + 1
    if [(source.expert, source.place) for source in sources] != [
        divmod(index, parts) for index in range(count * parts)
    ]:
        raise ValueError(
            f"{sources[0].prefix.rstrip('.')} is quantised, but not each of the layer's {count} experts is"
        )
    experts = groupby(sources, lambda source: source.expert)
    return stacking.stacked(([_of_expert(each, *where) for each in own] for _, own in experts), count)


def _check(weight: Weight, shape: tuple[int, ...], name: str) -> None:
    """So that a wrong tensor is refused by its name now, and not at the first call."""
    found = (*weight.data.shape[:-1], weight.row_length)
    if found != shape:
        raise ValueError(f"{name} has codes for {list(found)}, but the model's weight is {list(shape)}")
    try:
        explain("dequantize", weight.passed()[0], target="cpu")
    except (TypeError, ValueError) as failure:
        raise type(failure)(f"{name}: {failure}") from None


def read(module: Any, name: str, sources: list[Source], files: Files, config: Config) -> None:
    device, shape, first, order = module.quantized(name).data.device, module.shape_of(name), sources[0], None
    if first.is_fused:
        weight = _fused(_tensors_of(first, files, device), config, name == "gate_up_proj")
    elif first.expert is not None:
        weight = _experts(sources, shape[0], files, config, device)
    else:
        has_bias = getattr(module, "bias", None) is not None
        weight, bias, _, order = loaders.load(
            _tensors_of(first, files, device, has_bias), config, first.prefix, False
        )
        if bias is not None and bias.any():  # GPTQ gives zeros to layers that have none
            module.bias = torch.nn.Parameter(bias.to(module.weight_dtype))
            del first.kept["bias"]
    _check(described(weight), shape, first.prefix.rstrip("."))
    holders.hold(module, name, described(weight), order)
    vars(module).setdefault("_stored_as", {})[name] = sources
    holders.trim_heap()
