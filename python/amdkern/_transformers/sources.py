"""Which of a checkpoint's tensors are quantised, and which of the model's parameters they make up."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading as conversion

from amdkern._torch.experts import has_experts, weight_names
from amdkern._transformers.files import Files

_MARKS = frozenset(("qweight", "weight_packed", "weight_scale", "weight_scale_inv"))
# The names that all the experts' codes and scales have in one tensor each, after the parameter's own.
FUSED = {"_blocks": "_scales", "": "_scale_inv"}
_OF_THE_CACHE = re.compile(r"\.([qkv]|prob|kv)_(scale|zero_point)$")


@dataclass
class Source:
    """The tensors of one matrix, or of all the experts' if they are fused."""

    prefix: str  # of their names in the files
    saved_prefix: str  # likewise after transformers' renamings, which it undoes when it saves
    names: list[str]
    expert: int | None = None
    place: int = 0  # among an expert's parts
    like: dict[str, Tensor] = field(
        default_factory=dict
    )  # meta tensors, for those that are made again to save
    kept: dict[str, Tensor] = field(default_factory=dict)  # the others

    @property
    def is_fused(self) -> bool:
        return not self.prefix.endswith(".")


def is_merge_of_experts(converter: Any) -> bool:
    steps = [(type(each), getattr(each, "dim", None)) for each in converter.operations]
    merge, join = (conversion.MergeModulelist, 0), (conversion.Concatenate, 1)
    return len(converter.target_patterns) == 1 and steps in ([merge], [merge, join])


def split_conversions(conversions: list[Any]) -> tuple[list[Any], list[Any]]:
    """The renamings and the converters."""
    renamings = [each for each in conversions if isinstance(each, conversion.WeightRenaming)]
    return renamings, [each for each in conversions if isinstance(each, conversion.WeightConverter)]


def apply_renamings(name: str, renamings: list[Any]) -> str:
    return str(conversion.rename_source_key(name, renamings, [])[0])


def cache_scales(files: Files, conversions: list[Any]) -> dict[str, Tensor]:
    """An engine's, for its KV cache. transformers has no use for them, and they are kept to be saved."""
    renamings, _ = split_conversions(conversions)
    return {apply_renamings(name, renamings): files[name] for name in files if _OF_THE_CACHE.search(name)}


def _quantized_groups(files: Files, method: str) -> dict[str, list[str]]:
    """By prefix."""
    layers, groups = defaultdict(list), {}
    for name in files:
        prefix, _, last = name.rpartition(".")
        layers[f"{prefix}."].append(last)
        for codes, scales in FUSED.items():
            stem = name.removesuffix(scales)
            if stem != name and stem.endswith("_proj") and stem + codes in files:
                groups[stem] = [codes, scales]
    for prefix, names in layers.items():
        # AWQ can scale an activation's results too, which must not be passed over.
        has_mark = _MARKS & set(names) or ("scales" in names and method == "awq")
        if has_mark or (method == "fp8" and {"weight", "scale"} <= set(names)):
            groups[prefix] = names
        elif "weight" in names and files.element_bits(f"{prefix}weight") <= 8:  # transformers would cast it
            raise ValueError(f"{prefix}weight is quantised, but has no scale that amdkern knows")
        elif odd := [
            name
            for name in names
            if re.search(r"_proj_\w*scale", name)
            and not any(name.endswith(f"_proj{each}") for each in FUSED.values())
        ]:
            raise ValueError(f"amdkern does not know how {prefix}{odd[0]} scales its experts")
    return groups


def _in_model(name: str, base: str, parameters: Mapping[str, Any]) -> str | None:
    """A checkpoint may be of the model with its head, or without."""
    return next(
        (each for each in (name, f"{base}.{name}", name.removeprefix(f"{base}.")) if each in parameters), None
    )


def _refusal(prefix: str, why: str) -> ValueError:
    return ValueError(f"{prefix.rstrip('.')} is quantised, but amdkern cannot keep it so: {why}")


def find(
    model: Any, files: Files, method: str, conversions: list[Any]
) -> tuple[dict[str, list[Source]], set[str]]:
    """By the parameter's name; and the names that transformers will find no use for, up to their last dot."""
    renamings, converters = split_conversions(conversions)
    parameters, base = dict(model.named_parameters(remove_duplicate=False)), model.base_model_prefix
    found, unused = defaultdict(list), set()
    for prefix, names in _quantized_groups(files, method).items():
        ending = "weight" if prefix.endswith(".") else ""
        renamed = apply_renamings(prefix + ending, renamings)
        target, pattern = conversion.rename_source_key(renamed, [], converters)
        name = _in_model(target, base, parameters)
        if name is None:
            if "qweight" not in names and "scales" in names:
                raise _refusal(prefix, "it scales an activation")
            _check_absent(model, prefix, target)
            continue
        saved = (
            name[: len(name) - len(target)] + renamed
            if name.endswith(target)
            else renamed.removeprefix(f"{base}.")
        )
        source = Source(prefix, saved.removesuffix(ending), names)
        module, own = model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]
        if pattern is not None:
            converter = next(each for each in converters if pattern in each.source_patterns)
            if not (ending and is_merge_of_experts(converter)):
                raise _refusal(prefix, "transformers rearranges it as it loads")
            source.expert, source.place = (
                int(re.findall(r"\.(\d+)\.", renamed)[-1]),
                converter.source_patterns.index(pattern),
            )
        is_of_experts = has_experts(module) and own in weight_names(module)
        if is_of_experts != (pattern is not None or not ending) or (
            not is_of_experts and (own != "weight" or parameters[name].dim() != 2)
        ):
            raise _refusal(
                prefix, f"it is no matrix or expert layer that amdkern knows, in a {type(module).__name__}"
            )
        found[name].append(source)
        unused |= {target.rpartition(".")[0], name.rpartition(".")[0], renamed.rpartition(".")[0]}
    return found, unused


def _check_absent(model: torch.nn.Module, prefix: str, target: str) -> None:
    """Layers that the model lacks, such as those for drafting tokens, are passed over; but no expert is."""
    owner = re.sub(r"(experts)\..*", r"\1", target)
    if owner != target and any(path == owner for path, _ in model.named_modules()):
        raise _refusal(prefix, "transformers has no place for such an expert")
