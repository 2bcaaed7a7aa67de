"""A model with quantised weights, as a checkpoint that loads without amdkern too.

Those that came from a checkpoint go back in its format. Those that amdkern quantised go in that of
compressed-tensors, or as their 16-bit values where that has no form for them.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading as conversion
from transformers.conversion_mapping import get_model_conversion_mapping

from amdkern._api.weights import Quantized
from amdkern._torch import exporting, stacking, writers
from amdkern._torch.experts import has_experts
from amdkern._torch.holders import Holder
from amdkern._torch.loaders import Config
from amdkern._transformers.sources import Source, apply_renamings, is_merge_of_experts, split_conversions


def _expert_sources(key: str, count: int, converter: Any) -> list[Source]:
    prefixes = []
    for pattern in converter._original_source_patterns:
        renaming = conversion.WeightRenaming(converter._original_target_patterns[0], pattern)
        prefixes.append(renaming.rename_source_key(key)[0].removesuffix("weight"))
    return [
        Source(".", prefix.replace("*", str(expert)), [], expert, place)
        for expert in range(count)
        for place, prefix in enumerate(prefixes)
    ]


def _standard_sources(key: str, holder: Holder, name: str, converters: list[Any]) -> list[Source]:
    """Empty where compressed-tensors has no form: it knows Linears, and experts stored one by one."""
    makers = [each for each, reverse in converters if reverse.rename_source_key(key)[1] is not None]
    if not has_experts(holder):
        is_linear = isinstance(holder, torch.nn.Linear) and not makers
        return [Source(".", key.removesuffix("weight"), [])] if is_linear else []
    if holder.quantized(name).format in ("nvfp4", "mxfp8"):  # transformers misreads such experts' scales
        return []
    merges = [each for each in makers if is_merge_of_experts(each)]
    return (
        _expert_sources(key, holder.shape_of(name)[0], merges[0])
        if merges and not holder.is_transposed
        else []
    )


def _unquantized_names(model: Any, saved: set[str]) -> list[str]:
    """By the model's names, which transformers matches, and by the checkpoint's, which engines do."""
    renamings, _ = split_conversions(getattr(model, "_weight_conversions", None) or [])
    backward = [each.reverse_transform() for each in reversed(renamings)]
    names: list[str] = []
    for path, module in model.named_modules():
        weight = getattr(module, "weight", None)
        is_matrix = (
            isinstance(weight, Tensor) and weight.dim() == 2 and not isinstance(module, torch.nn.Embedding)
        )
        if path not in saved and (is_matrix or has_experts(module)):
            both = path, apply_renamings(f"{path}.weight", backward).removesuffix(".weight")
            names += both if is_matrix else [f"re:{re.escape(each)}" for each in both]
    return list(dict.fromkeys(names))


def plan_standard(model: Any) -> Config | None:
    """Notes on each holder how it is saved. Returns the config, or None if no weight is saved quantised."""
    _, converters = split_conversions(get_model_conversion_mapping(model, add_legacy=False))
    pairs = [(each, each.reverse_transform()) for each in converters]
    groups, saved = {}, set()
    for prefix, holder in exporting.holders_in(model).items():
        stored = {
            name: _standard_sources(prefix + name, holder, name, pairs) for name in holder._held_weights
        }
        vars(holder)["_stored_as"] = stored if all(stored.values()) else {}
        if all(stored.values()):
            target = r"re:.*experts\.\d+\..*" if has_experts(holder) else "Linear"
            groups[target] = writers.scheme_of(holder.quantized(next(iter(stored))).passed()[0]) | {
                "targets": [target]
            }
            saved.add(prefix.removesuffix("."))
    if not groups:
        return None
    return {
        "quant_method": "compressed-tensors",
        "format": next(iter(groups.values()))["format"],
        "quantization_status": "compressed",
        "config_groups": {f"group_{index}": groups[target] for index, target in enumerate(sorted(groups))},
        "ignore": _unquantized_names(model, saved),
    }


def _tensors_of(source: Source, weight: Quantized, order: Tensor | None, config: Any) -> dict[str, Tensor]:
    if source.is_fused:
        held = zip(source.like.items(), (weight.data, weight.scale), strict=True)
        return {name: each.reshape(like.shape) for (name, like), each in held}
    if not source.like:
        return writers.for_compressed_tensors(weight)
    return (
        writers.as_it_came(weight, order, source.like, config, source.prefix.removesuffix(".")) | source.kept
    )


def _entries(holder: Holder, name: str, sources: list[Source], config: Any) -> Iterator[tuple[str, Tensor]]:
    whole, parts = holder.quantized(name).passed()[0], max(source.place for source in sources) + 1
    for source in sources:
        weight = (
            whole if source.expert is None else stacking.unstacked(whole, source.expert, source.place, parts)
        )
        for own, tensor in _tensors_of(source, weight, holder.input_order, config).items():
            # safetensors takes no two views of one storage.
            yield source.saved_prefix + own, tensor.to("cpu", copy=source.expert is not None).contiguous()


def state_dict(model: Any, config: Config | None) -> dict[str, Tensor]:
    state: dict[str, Tensor] = model.state_dict()
    for prefix, holder in exporting.holders_in(model).items():
        exporting.drop_codes(state, prefix, holder)
        for name in holder._held_weights:
            if sources := vars(holder).get("_stored_as", {}).get(name):
                state.update(_entries(holder, name, sources, config))
            else:
                state[prefix + name] = exporting.plain_weight(holder, name)
    return state
