"""A Quantized as a checkpoint's tensors: what loaders.py does, backwards."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._api.weights import Quantized
from amdkern._torch.checkpoints import nibbles
from amdkern._torch.loaders import SCALE_NAMES, Config, gptq_writer, quarks_scheme
from amdkern._torch.weights import described

# The tensors that are made from a Quantized. A layer's others are small, and are kept as they came.
DERIVED = frozenset(
    ("qweight", "qzeros", "scales", "weight", "weight_packed", "weight_zero_point", *SCALE_NAMES)
)

_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def _words_of(codes: Tensor, bits: int = 4, is_awq_order: bool = False) -> Tensor:
    """From uint8, along the last axis."""
    codes = F.pad(codes, (0, -codes.shape[-1] % (32 // bits)))
    if is_awq_order:
        codes = torch.unflatten(codes, -1, (-1, 8))[..., _AWQ_ORDER].flatten(-2)
    packed = codes if bits == 8 else codes[..., 0::2] | codes[..., 1::2] << 4
    return packed.flatten().view(torch.int32).reshape(*packed.shape[:-1], -1)


def _integers(weight: Quantized, order: Tensor | None) -> tuple[int, Tensor, Tensor, Tensor]:
    """The bits; and [N, ...] of unsigned codes in the input's order, of zero points and of scales."""
    bits, rows = 4 if weight.format == "int4" else 8, len(weight.data)
    codes = nibbles(weight.data) if bits == 4 else weight.data.view(torch.uint8) ^ 128
    scale = weight.scale.reshape(rows, -1) if weight.scale.numel() >= rows else weight.scale.expand(rows, 1)
    zero = torch.full_like(scale, 1 << bits - 1, dtype=torch.uint8) if weight.zero is None else weight.zero
    return bits, codes if order is None else codes[:, order.argsort()], zero.reshape(rows, -1), scale


def _awq(weight: Quantized) -> dict[str, Tensor]:
    _, codes, zero, scale = _integers(weight, None)
    return {"qweight": _words_of(codes.T, 4, True), "qzeros": _words_of(zero.T, 4, True), "scales": scale.T}


def _gptq(weight: Quantized, order: Tensor | None, config: Config) -> dict[str, Tensor]:
    (bits, codes, zero, scale), writer = _integers(weight, order), gptq_writer(config)
    zeros = _words_of((zero.T - 1) & ((1 << bits) - 1) if writer == "gptq" else zero.T, bits)
    if writer == "gptqmodel":
        zeros -= 0x11111111 if bits == 4 else 0x01010101
    return {"qweight": _words_of(codes, bits).T, "qzeros": zeros, "scales": scale.T}


def _packed_integers(weight: Quantized, order: Tensor | None) -> dict[str, Tensor]:
    bits, codes, zero, scale = _integers(weight, order)
    return {
        "weight_packed": _words_of(codes, bits),
        "weight_scale": scale,
        "weight_zero_point": _words_of(zero.T, bits).T,
    }


def _quark(weight: Quantized, config: Config, layer: str) -> dict[str, Tensor]:
    scheme = quarks_scheme(config, layer)
    has_groups = scheme.get("qscheme") == "per_group"
    if weight.format == "int8" and has_groups:
        return {"weight": weight.data.T, "weight_scale": weight.scale.T}
    if weight.format != "int4":
        return _as_held(weight)
    is_reordered = str((config.get("export") or {}).get("pack_method") or "reorder").lower() == "reorder"
    _, codes, zero, scale = _integers(weight, None)
    codes, zero = (
        _words_of(each ^ (8 if scheme.get("dtype") == "int4" else 0), 4, is_reordered)
        for each in (codes.T if has_groups else codes, zero.T)
    )
    return {"weight": codes, "weight_scale": scale.T, "weight_zero_point": zero}


def _as_held(weight: Quantized) -> dict[str, Tensor]:
    return dict.fromkeys(("weight", "weight_packed"), weight.data) | dict.fromkeys(SCALE_NAMES, weight.scale)


def as_it_came(
    weight: Quantized, order: Tensor | None, like: Mapping[str, Tensor], config: Config, layer: str
) -> dict[str, Tensor]:
    """Each of `like`, which has the names, shapes and types that the layer was loaded from."""
    method = config["quant_method"]
    if method in ("awq", "gptq"):
        made = _awq(weight) if method == "awq" else _gptq(weight, order, config)
    elif method == "quark":
        made = _quark(weight, config, layer)
    elif "weight_packed" in like and like["weight_packed"].dtype is torch.int32:
        made = _packed_integers(weight, order)
    else:
        made = _as_held(weight)
    return {
        # What is not made is the zero point of a symmetric format.
        name: made[name].flatten()[: each.numel()].view(each.dtype).reshape(each.shape)
        if name in made
        else torch.zeros_like(each, device="cpu")
        for name, each in like.items()
    }


def for_compressed_tensors(weight: Quantized) -> dict[str, Tensor]:
    if weight.format in ("int4", "int8"):
        made = _packed_integers(weight, None)
        if weight.zero is None:
            del made["weight_zero_point"]
        return made | {"weight_shape": torch.tensor([len(weight.data), described(weight).row_length])}
    made = {
        "weight" if "fp8" in weight.format else "weight_packed": weight.data,
        "weight_scale": weight.scale,
    }
    return made if weight.global_scale is None else made | {"weight_global_scale": 1 / weight.global_scale}


def scheme_of(weight: Quantized) -> dict[str, Any]:
    """What compressed-tensors' config says of such weights."""
    format, has_groups = weight.format, weight.format not in ("int8", "fp8")
    arguments = {
        "num_bits": int(format[-1]),
        "type": "int" if format.startswith("int") else "float",
        "symmetric": weight.zero is None,
        "strategy": "tensor_group" if format == "nvfp4" else "group" if has_groups else "channel",
        "group_size": described(weight).row_length // weight.scale.shape[-1] if has_groups else None,
        "dynamic": False,
    }
    if format.startswith(("mx", "nv")):
        arguments["scale_dtype"] = str(weight.scale.dtype)
    names = {
        "fp8": "float-quantized",
        "mxfp8": "mxfp8-quantized",
        "mxfp4": "mxfp4-pack-quantized",
        "nvfp4": "nvfp4-pack-quantized",
    }
    return {"weights": arguments, "input_activations": None, "format": names.get(format, "pack-quantized")}
