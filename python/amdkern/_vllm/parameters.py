"""A rank's share of a quantised layer, as vLLM has loaded it, as a Quantized."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from amdkern._api.explain import explain
from amdkern._api.weights import Quantized
from amdkern._torch import loaders, stacking
from amdkern._torch.checkpoints import block_count
from amdkern._torch.loaders import Config
from amdkern._torch.weights import Weight, described

# vLLM's methods and schemes, by name, and whose layout their parameters have. Any other may mean something
# else by the same shapes.
_AS_COMPRESSED_TENSORS = """
    Fp8LinearMethod Fp8MoEMethod ModelOptLinearMethod ModelOptFp8MoEMethod ModelOptMxFp8FusedMoE
    ModelOptNvFp4FusedMoE Mxfp4MoEMethod GptOssMxfp4MoEMethod PackedMxfp4MoEMethod
    CompressedTensorsW8A8Fp8 CompressedTensorsW8A16Fp8 CompressedTensorsW8A8Int8 CompressedTensorsWNA16
    CompressedTensorsW8A8Mxfp8 CompressedTensorsW4A4Mxfp4 CompressedTensorsW4A8Mxfp4 CompressedTensorsW4A4Fp4
    CompressedTensorsW8A8Fp8MoEMethod CompressedTensorsW8A8Int8MoEMethod CompressedTensorsWNA16MoEMethod
    CompressedTensorsW8A8Mxfp8MoEMethod CompressedTensorsW4A4Mxfp4MoEMethod
    CompressedTensorsW4A8Mxfp4MoEMethod CompressedTensorsW4A4Nvfp4MoEMethod
    QuarkW8A8Fp8 QuarkW8A8Fp8PerBlock QuarkW8A8Int8 QuarkOCP_MX
    QuarkW8A8Fp8MoEMethod QuarkW8A8Int8MoEMethod QuarkOCP_MX_MoEMethod QuarkW8A8Mxfp8MoEMethod MoeWNA16Method
"""
LAYOUTS = {
    **dict.fromkeys(_AS_COMPRESSED_TENSORS.split(), "compressed-tensors"),
    **dict.fromkeys(("AutoAWQLinearMethod", "AutoAWQMarlinLinearMethod", "AutoAWQMoEMethod"), "awq"),
    **dict.fromkeys(("AutoGPTQLinearMethod", "AutoGPTQMoEMethod"), "gptq"),
}
_OF_ACTIVATIONS = "input_", "azp_adj"  # which stay in 16 bits
_UNLOADED = -1e30  # a shard's scale is below this if the checkpoint had the layer fused, with one for all


def config_of(scheme: Any, layer: Any) -> Config:
    layout = LAYOUTS[type(scheme).__name__]
    if layout == "compressed-tensors":
        block = getattr(scheme, "scale_block_size", None) or getattr(layer, "weight_block_size", None)
        return {"quant_method": layout, "config_groups": {"": {"weights": {"block_structure": block}}}}
    settings = scheme.quant_config
    whole = settings.full_config if layout == "gptq" else {}
    is_symmetric = layout == "gptq" and settings.is_sym
    own = {"checkpoint_format": "gptq_v2"} if is_symmetric else {}
    return {
        **whole,
        **own,
        "quant_method": layout,
        "bits": settings.weight_bits,
        "group_size": settings.group_size,
        "desc_act": False,
        "sym": is_symmetric,
    }


def _from_moe_wna16(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Its loader has put both AWQ's and GPTQ's codes in compressed-tensors' order, as bytes."""
    renamed = {
        "weight_packed": tensors.pop("qweight").view(torch.int32),
        "weight_scale": tensors.pop("scales"),
    }
    if "qzeros" in tensors:
        renamed["weight_zero_point"] = (
            tensors.pop("qzeros").T.flatten().view(torch.int32).view(renamed["weight_scale"].shape[1], -1).T
        )
    return tensors | renamed


def _as_in_a_checkpoint(
    given: Mapping[str, Tensor], config: Config, shape: tuple[int, int]
) -> dict[str, Tensor]:
    tensors = {
        name.removesuffix("_inv"): each
        for name, each in given.items()
        if each.numel() and not name.startswith(_OF_ACTIVATIONS) and name != "bias"
    }
    if config["quant_method"] == "compressed-tensors":
        tensors = _from_moe_wna16(tensors) if "qweight" in tensors else tensors
        tensors["weight_shape"] = torch.tensor(shape, device="cpu")  # the checkpoint's is of the whole layer
    if config.get("sym"):  # vLLM then takes the middle code, whatever the checkpoint has
        middle = torch.tensor([0x88 if config["bits"] == 4 else 0x80] * 4, dtype=torch.uint8, device="cpu")
        tensors["qzeros"] = torch.full_like(tensors["qzeros"], int(middle.view(torch.int32)))
    for name, each in tensors.items():
        if "scale" in name and each.dim() == 1 and each.dtype is torch.float32:
            tensors[name] = torch.where(each < _UNLOADED, each.max(), each)
    return tensors


def matrix(given: Mapping[str, Tensor], config: Config, widths: Sequence[int], k: int) -> Quantized:
    """`widths` are those of the matrices that vLLM has stacked. What is unknown raises."""
    shape = sum(widths), k
    weight = loaders.load(_as_in_a_checkpoint(given, config, shape), config, "", False).weight
    if (len(weight.data), described(weight).row_length) != shape:
        raise ValueError(f"its codes are not of 4 or 8 bits for {shape[0]} rows of {k}")
    by_part = weight.scale if weight.global_scale is None else weight.global_scale
    has_parts = by_part.dim() == 1 and len(by_part) == len(widths)
    block = config.get("config_groups", {}).get("", {}).get("weights", {}).get("block_structure")
    if (
        block
        and weight.scale.dim() == 2
        and len(weight.scale) == sum(block_count(each, block[0]) for each in widths)
    ):
        weight, has_parts = replace(weight, block=tuple(block)), True
    return replace(weight, parts=tuple(widths)) if has_parts and len(widths) > 1 else weight


def experts(given: Mapping[str, Tensor], config: Config, widths: Sequence[int], k: int) -> Quantized:
    tensors = {
        name: each for name, each in given.items() if each.numel() and not name.startswith(_OF_ACTIVATIONS)
    }
    count = max(len(each) for each in tensors.values())
    matrices = (
        [matrix({name: each[index] for name, each in tensors.items()}, config, widths, k)]
        for index in range(count)
    )
    return stacking.stacked(matrices, count)


def checked(weight: Quantized) -> Weight:
    explain("dequantize", weight, target="cpu")
    return described(weight)
