"""One layer's tensors, as each quantisation tool stores them, repacked into a Quantized."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amdkern._api.weights import Quantized
from amdkern._torch.checkpoints import MX_BLOCK, block_count, is_e8m0, is_fp4
from amdkern._torch.packed import Packed, codes_in
from amdkern._torch.weights import Weight, described

Config = Mapping[str, Any]

SCALE_NAMES = ("weight_scale", "weight_scale_inv", "scale")

# These say how a KV cache or fp4 activations are quantised, and change nothing that the layer computes.
_UNUSED = ("k_scale", "v_scale", "output_scale", "input_global_scale", "input_scale_2")


class Loaded(NamedTuple):
    weight: Quantized
    bias: Tensor | None
    input_scale: Tensor | None
    input_order: Tensor | None


class _Tensors:
    """Those of one layer. Each is taken once, so that what is left over can be refused."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str) -> None:
        self.prefix = prefix
        self.order: Tensor | None = None  # of the columns, if act-order has changed it
        self.left = {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}

    def get(self, name: str) -> Tensor | None:
        return self.left.pop(name, None)

    def take(self, name: str, dtype: torch.dtype | None = None, *shape: int | None) -> Tensor:
        """A size of None stands for any."""
        tensor = self.get(name)
        if not isinstance(tensor, Tensor):
            raise ValueError(f"the checkpoint has no tensor {self.prefix}{name}")
        if dtype is not None and tensor.dtype is not dtype:
            raise TypeError(f"{self.prefix}{name} is {tensor.dtype}, but must be {dtype}")
        fits = len(shape) == tensor.dim() and all(
            size in (None, own) for size, own in zip(shape, tensor.shape, strict=True)
        )
        if shape and not fits:
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ValueError(f"{self.prefix}{name} has shape {list(tensor.shape)}, but must be [{wanted}]")
        return tensor

    def check_symmetric(self, name: str) -> None:
        zero = self.get(name)
        if zero is not None and zero.float().any():
            raise ValueError(f"{self.prefix}{name} is not zero, but only 4-bit weights may have zero points")


def _block(k: int, group: Any) -> tuple[int, int] | None:
    """None leaves it to the shapes."""
    return (1, group) if isinstance(group, int) and 0 < group < k else None


def _int4(codes: Packed, scale: Tensor, zero: Tensor | None, group: Any = None) -> Quantized:
    data = codes.repacked()
    zero = None if zero is None or (zero == 8).all() else zero.contiguous()
    return Quantized(data, scale.contiguous(), "int4", block=_block(2 * data.shape[1], group), zero=zero)


def _check_setting(config: Config, name: str, *allowed: Any) -> Any:
    """The first that is allowed is also the default."""
    value = config.get(name)
    value = allowed[0] if value is None else getattr(value, "value", value)
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        raise ValueError(
            f"config has {name}={value!r}, but amdkern reads only {' or '.join(map(repr, allowed))}"
        )
    return value


def _awq(tensors: _Tensors, config: Config) -> Quantized:
    _check_setting(config, "bits", 4)
    _check_setting(config, "version", "gemm")
    _check_setting(config, "format", "gemm")
    words = tensors.take("qweight", torch.int32, None, None)
    scale = tensors.take("scales", None, None, 8 * words.shape[1])
    zero = tensors.take("qzeros", torch.int32, len(scale), words.shape[1])
    codes = Packed(words, scale.shape[1], len(words), packs_rows=True, is_awq_order=True)
    return _int4(codes, scale.T, codes_in(zero, is_awq_order=True).T, config.get("group_size"))


def gptq_writer(config: Config) -> str:
    name = "checkpoint_format" if config.get("checkpoint_format") else "format"
    if _check_setting(config, name, "gptq", "gptq_v2") == "gptq_v2":
        return "gptq_v2"
    return "gptqmodel" if "gptqmodel" in str((config.get("meta") or {}).get("quantizer")) else "gptq"


def _gptq_zeros(words: Tensor, bits: int, config: Config) -> Tensor:
    """The first format stores one less. GPTQModel takes that off whole words, and so borrows across them."""
    if gptq_writer(config) == "gptq_v2":
        return codes_in(words, bits)
    if gptq_writer(config) == "gptqmodel":
        return codes_in(words + (0x11111111 if bits == 4 else 0x01010101), bits)
    return (codes_in(words, bits) + 1) & ((1 << bits) - 1)


def _order_of(groups: Tensor | None, k: int, count: int, name: str) -> Tensor | None:
    """The columns by their groups, for act-order; or None if they are in that order."""
    if groups is None or (groups == -1).all():  # compressed-tensors' mark for none
        return None
    in_order, order = groups.long().flatten().sort(stable=True)
    size = max(int((in_order == 0).sum()), 1)
    places = torch.arange(k, device=groups.device)
    is_usual = count == 1 or size in (32, 64, 128)  # or the scales' shape would suggest another
    if (
        groups.shape != (k,)
        or not is_usual
        or block_count(k, size) != count
        or not torch.equal(in_order, places // size)
    ):
        raise ValueError(
            f"{name} must give each of {k} columns one of {count} groups, all but the last of 32, 64 or 128"
        )
    return None if torch.equal(order, places) else order.int()


def _gptq(tensors: _Tensors, config: Config) -> Quantized:
    bits = _check_setting(config, "bits", 4, 8)
    words = tensors.take("qweight", torch.int32, None, None)
    rows = words.shape[1]
    scale = tensors.take("scales", None, None, rows)
    zero = _gptq_zeros(
        tensors.take("qzeros", torch.int32, len(scale), block_count(rows * bits, 32)), bits, config
    )
    codes = Packed(words.T, rows, len(words) * 32 // bits, bits)
    zero, group = zero[:, :rows].T, config.get("group_size")
    if config.get("desc_act") and "g_idx" not in tensors.left:
        raise ValueError(f"config has desc_act, but the checkpoint has no tensor {tensors.prefix}g_idx")
    codes = _in_group_order(codes, tensors, "g_idx", len(scale))
    if bits == 4:
        return _int4(codes, scale.T, zero, group)
    if (zero != 128).any():
        raise ValueError(
            f"{tensors.prefix}qzeros is not symmetric, but only 4-bit weights may have zero points"
        )
    return _offset_int8(codes, scale.T, group)


def _in_group_order(codes: Packed, tensors: _Tensors, name: str, groups: int) -> Packed:
    tensors.order = _order_of(tensors.get(name), codes.columns, groups, tensors.prefix + name)
    return codes._replace(order=tensors.order)


def _offset_int8(codes: Packed, scale: Tensor, group: Any = None) -> Quantized:
    """From bytes that hold 128 more."""
    data = codes._replace(flipped_bit=128).repacked().view(torch.int8)
    return Quantized(data, scale.contiguous(), "int8", block=_block(codes.columns, group))


def _as_stored(data: Tensor, scale: Tensor, tensors: _Tensors, block: Any = None) -> Quantized:
    """The formats that need no repacking, which their types tell apart."""
    tensors.check_symmetric("weight_zero_point")
    if data.dtype.itemsize > 1:
        raise TypeError(
            f"{tensors.prefix}weight is {data.dtype}, but must be quantised: a layer that the tool left out "
            "stays a Linear"
        )
    is_packed = data.dtype is torch.uint8 or "float4" in str(data.dtype)
    if is_packed and scale.dtype is torch.float8_e4m3fn:
        divisor = tensors.get("weight_global_scale")
        whole = tensors.take("weight_scale_2") if divisor is None else 1 / divisor.float()
        return Quantized(data, scale, "nvfp4", global_scale=whole)
    if is_packed or (data.dtype is torch.int8 and is_e8m0(scale)):
        return Quantized(data, scale, "mxfp4")
    if data.dtype is torch.int8:
        return Quantized(data, scale, "int8", block=block)
    return Quantized(data, scale, "fp8", block=block if block and scale.dim() == 2 else None)


def _packed_integers(tensors: _Tensors, words: Tensor, scale: Tensor) -> Quantized:
    rows, k = tensors.take("weight_shape", None, 2).tolist()
    bits = next((bits for bits in (4, 8) if words.shape == (rows, block_count(k * bits, 32))), None)
    if bits is None:
        raise ValueError(
            f"{tensors.prefix}weight_packed has shape {list(words.shape)}, which is not {rows} rows of {k} "
            "codes of 4 or 8 bits"
        )
    groups = scale.shape[-1] if scale.dim() == 2 else 1
    codes = _in_group_order(Packed(words, rows, k, bits), tensors, "weight_g_idx", groups)
    zero = None
    if "weight_zero_point" in tensors.left:
        packed = tensors.take("weight_zero_point", torch.int32, block_count(rows * bits, 32), groups)
        zero = codes_in(packed.T, bits).T[:rows]
    if bits == 4:
        return _int4(codes, scale.expand(rows, groups), zero)
    if zero is not None and (zero != 128).any():
        raise ValueError(
            f"{tensors.prefix}weight_zero_point is not zero, but only 4-bit weights may have zero points"
        )
    return _offset_int8(codes, scale)


def _listed_block(config: Config, weight: Quantized) -> Sequence[int] | None:
    """One of the config's blocks that fits. By its shape alone, an odd one might pass for another."""
    schemes = [
        group.get("weights") or {}
        for group in (config.get("config_groups") or {}).values()
        if isinstance(group, Mapping)
    ]
    blocks = [each.get("block_structure") or (1, each.get("group_size") or 0) for each in schemes]
    sides = len(weight.data), described(weight).row_length
    fits = (
        block
        for block in blocks
        if min(block) > 0 and weight.scale.shape == tuple(map(block_count, sides, block))
    )
    return next(fits, None)


def _compressed_tensors(tensors: _Tensors, config: Config) -> Quantized:
    scale, packed = tensors.take("weight_scale"), tensors.get("weight_packed")
    if packed is not None and packed.dtype is torch.int32:
        weight = _packed_integers(tensors, packed, scale)
    else:
        tensors.get("weight_shape")
        weight = _as_stored(tensors.take("weight") if packed is None else packed, scale, tensors)
    return replace(weight, block=_listed_block(config, weight))


def _plain(tensors: _Tensors, config: Config) -> Quantized:
    name = next((each for each in SCALE_NAMES if each in tensors.left), SCALE_NAMES[0])
    return _as_stored(tensors.take("weight"), tensors.take(name), tensors, config.get("weight_block_size"))


def quarks_scheme(config: Config, layer: str) -> Config:
    """Of the weight. A pattern of names wins over the layer's type, and that over the rest."""
    named = [
        each for pattern, each in (config.get("layer_quant_config") or {}).items() if fnmatch(layer, pattern)
    ]
    typed = (config.get("layer_type_quant_config") or {}).get("Linear")
    scheme = (next(iter(named), None) or typed or config.get("global_quant_config") or {}).get("weight")
    return scheme if isinstance(scheme, Mapping) else {}


def _quark(tensors: _Tensors, config: Config) -> Quantized:
    """Integers in groups are stored transposed, and signed nibbles in two's complement."""
    data, scale = tensors.take("weight"), tensors.take("weight_scale")
    scheme = quarks_scheme(config, tensors.prefix.removesuffix("."))
    kind, has_groups = scheme.get("dtype"), scheme.get("qscheme") == "per_group"
    if data.dtype in (torch.int32, torch.int8) and kind not in ("int4", "uint4", "int8"):
        raise ValueError(
            f"config gives {tensors.prefix}weight the dtype {kind!r}, but its integers must be int4, uint4 "
            "or int8"
        )
    if data.dtype is torch.int8 and has_groups:
        return _as_stored(
            data.T.contiguous(), scale.T.contiguous(), tensors, _block(len(data), scheme.get("group_size"))
        )
    if data.dtype is not torch.int32:
        return _as_stored(data, scale, tensors)
    if data.dim() != 2:
        raise ValueError(f"{tensors.prefix}weight has shape {list(data.shape)}, but must be a matrix")
    is_reordered = _check_setting(config.get("export") or {}, "pack_method", "reorder", "order") == "reorder"
    sign = 8 if kind == "int4" else 0
    codes = Packed(data, len(data), 8 * data.shape[-1], is_awq_order=is_reordered, flipped_bit=sign)
    zero = None
    if not sign or "weight_zero_point" in tensors.left:
        zero = codes_in(tensors.take("weight_zero_point", torch.int32), is_awq_order=is_reordered) ^ sign
    if not has_groups:
        return _int4(codes, scale, None if zero is None else zero[: len(data)])
    rows = min(scale.shape[-1], codes.columns)
    codes = codes._replace(rows=rows, columns=len(data), packs_rows=True)
    return _int4(codes, scale.T, None if zero is None else zero[:, :rows].T, scheme.get("group_size"))


LOADERS: dict[str, Callable[[_Tensors, Config], Quantized]] = {
    "awq": _awq,
    "gptq": _gptq,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _plain,
    "quark": _quark,
    "fp8": _plain,
    "mxfp8": _plain,
}


def _in_row_order(blocked: Tensor, rows: int, columns: int) -> Tensor:
    """From cuBLAS's tiles of 128 rows by 4 scales, in each of which rows 32 apart are neighbours."""
    down, across = block_count(rows, 128), block_count(columns, 4)
    if blocked.dtype.itemsize != 1 or blocked.numel() != down * across * 512:
        raise ValueError(
            f"blocked_scales is set, but the scales are {blocked.numel()} of {blocked.dtype}, and must be "
            f"{down * across * 512} bytes: {rows} by {columns}, padded to whole tiles of 128 by 4"
        )
    tiles = blocked.view(torch.uint8).reshape(down, across, 32, 4, 4)
    return (
        tiles.permute(0, 3, 2, 1, 4)
        .reshape(down * 128, across * 4)[:rows, :columns]
        .contiguous()
        .view(blocked.dtype)
    )


def as_matrix(weight: Any, scale: Any, has_blocked_scales: bool) -> Weight:
    """From QuantLinear's arguments."""
    if isinstance(weight, Quantized) and scale is not None:
        raise TypeError("weight_scale was given, but must be None: a quantized weight holds its own")
    held = described(weight) if isinstance(weight, Quantized) else Weight(weight, scale)
    for name, given in (("weight", held.data), ("weight_scale", held.scale)):
        if not isinstance(given, Tensor):
            raise TypeError(f"{name} is a {type(given).__name__}, but must be a torch.Tensor")
    if held.data.dim() == 3 and held.format in (None, "mxfp4") and is_fp4(held.data):
        held = held._replace(data=held.data.flatten(1))
    if held.data.dim() != 2:
        raise ValueError(f"weight has shape {list(held.data.shape)}, but must be [N, K]")
    if has_blocked_scales and held.scale is not None:
        columns = held.row_length // (16 if held.format == "nvfp4" else MX_BLOCK)
        held = held._replace(scale=_in_row_order(held.scale, len(held.data), columns))
    return held


def load(given: Mapping[str, Tensor], config: Config, prefix: str, quantizes_input: bool) -> Loaded:
    if not isinstance(config, Mapping):
        raise TypeError(
            f"config is a {type(config).__name__}, but must be the dict that config.json has as "
            "quantization_config"
        )
    method = config.get("quant_method")
    method = getattr(method, "value", method)
    if method not in LOADERS:
        raise ValueError(f"config has quant_method={method!r}, but must have one of {', '.join(LOADERS)}")
    tensors = _Tensors(given, prefix if not prefix or prefix.endswith(".") else f"{prefix}.")
    weight = LOADERS[method](tensors, config)
    bias, input_scale, input_zero = (
        tensors.get(name) for name in ("bias", "input_scale", "input_zero_point")
    )
    if quantizes_input and input_zero is not None and input_zero.float().any():
        raise ValueError(
            f"{tensors.prefix}input_zero_point is not zero, so quantize_activations must be False"
        )
    if unknown := [tensors.prefix + name for name in tensors.left if name not in _UNUSED]:
        raise ValueError(
            f"amdkern does not know what {unknown[0]} means for a layer of {method}, and would compute "
            "something else without it"
        )
    return Loaded(weight, bias, input_scale if weight.format in ("int8", "fp8") else None, tensors.order)
