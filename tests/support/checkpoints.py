"""Tiny quantised checkpoints of whole models, each beside a twin that holds its weights' values."""

import json
import re

import safetensors.torch
import torch
from amdkern import dequantize, quantize

AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
GROUP = 64
SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 64,
    "initializer_range": 0.06,
}
_ROUTED = {"num_experts_per_tok": 2}
MODELS = {
    "llama": {"attention_bias": True},
    "qwen3_moe": {
        **_ROUTED,
        "num_experts": 4,
        "moe_intermediate_size": 64,
        "mlp_only_layers": [0],
        "norm_topk_prob": True,
    },
    "mixtral": {**_ROUTED, "num_local_experts": 3, "num_hidden_layers": 1},
    "gpt_oss": {**_ROUTED, "num_local_experts": 4, "intermediate_size": 64, "sliding_window": 16},
}


def words_of(codes, bits=4, order=None):
    """Along the last axis, the first in the lowest bits."""
    count = 32 // bits
    runs = (codes.long() % 2**bits).unflatten(-1, (-1, count))[..., order or range(count)]
    return (runs << torch.arange(count) * bits).sum(-1).int()


def _integers(weight, bits=4, is_symmetric=False):
    """[N, ...] of codes, zero points and scales, and the values."""
    groups, top = weight.float().unflatten(1, (-1, GROUP)), 2**bits - 1
    scale = (2 * groups.abs().amax(2) / top).bfloat16()
    zero = torch.full(scale.shape, 2 ** (bits - 1)) + (
        0 if is_symmetric else torch.randint(-1, 2, scale.shape)
    )
    codes = (groups / scale[..., None] + zero[..., None]).round().clamp(0, top)
    return codes.flatten(1), zero, scale, ((codes - zero[..., None]) * scale[..., None]).flatten(1)


def awq(weight, name):
    codes, zero, scale, values = _integers(weight)
    words = {"qweight": words_of(codes.T, 4, AWQ_ORDER), "qzeros": words_of(zero.T, 4, AWQ_ORDER)}
    return words | {"scales": scale.T}, values


def gptq(weight, name, bits=4, is_symmetric=False):
    """Unless it is symmetric, its dense layers are in act-order."""
    k = weight.shape[1]
    order = torch.arange(k) if "experts" in name or is_symmetric else torch.randperm(k)
    codes, zero, scale, values = _integers(weight[:, order], bits, is_symmetric)
    places = order.argsort()
    tensors = {
        "qweight": words_of(codes[:, places], bits).T,
        "qzeros": words_of(zero.T - 1, bits),
        "scales": scale.T,
    }
    if not is_symmetric:  # as older tools wrote it
        tensors["bias"] = torch.zeros(len(weight)).bfloat16()
    return tensors | {"g_idx": (places // GROUP).int()}, values[:, places]


def packed(weight, name, is_symmetric=True):
    codes, zero, scale, values = _integers(weight, 4, is_symmetric)
    tensors = {
        "weight_packed": words_of(codes),
        "weight_scale": scale,
        "weight_shape": torch.tensor(weight.shape),
    }
    return tensors | ({} if is_symmetric else {"weight_zero_point": words_of(zero.T).T}), values


def quark_int4(weight, name):
    codes, zero, scale, values = _integers(weight)
    tensors = {"weight": words_of(codes.T, 4, AWQ_ORDER), "weight_zero_point": words_of(zero.T, 4, AWQ_ORDER)}
    return tensors | {"weight_scale": scale.T}, values


def as_held(format, block=None, data="weight", scale="weight_scale", whole=None):
    def write(weight, name):
        held = quantize(
            weight, format, block={"row": (1, weight.shape[1]), "all": weight.shape}.get(block, block)
        )
        tensors = {data: held.data, scale: held.scale.reshape(()) if block == "all" else held.scale}
        if whole:
            held.global_scale.copy_(held.global_scale.log2().round().exp2())
            tensors[whole] = 1 / held.global_scale if "global" in whole else held.global_scale.reshape(())
        if block == "all":
            tensors["input_scale"] = torch.tensor(0.05)
        return tensors, dequantize(held, out_dtype=torch.float32)

    return write


def _compressed(format, activations=None, **weights):
    group = {
        "targets": ["Linear"],
        "weights": {"num_bits": 4, "type": "int", "symmetric": True, **weights},
        "format": format,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group | {"input_activations": activations}},
        "ignore": ["lm_head", "re:.*\\.gate$"],
    }


def _quark(dtype, **scheme):
    weight = {"dtype": dtype, "qscheme": "per_group", "is_dynamic": False, **scheme}
    return {
        "quant_method": "quark",
        "global_quant_config": {"weight": weight, "input_tensors": None},
        "layer_quant_config": {},
        "layer_type_quant_config": {},
        "exclude": ["lm_head", "model.layers.1.mlp.gate"],
        "export": {"pack_method": "reorder", "kv_cache_group": []},
    }


_GROUPS = {"strategy": "group", "group_size": GROUP}
_BY_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True, "symmetric": True}
_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ["model.layers.1.mlp.gate"]}
_MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
KINDS = {
    "fp8 blocks": (as_held("fp8", scale="weight_scale_inv"), _FP8 | {"weight_block_size": [128, 128]}),
    "fp8 tensors": (as_held("fp8", "all"), _FP8 | {"activation_scheme": "static"}),
    "awq": (
        awq,
        {
            "quant_method": "awq",
            "bits": 4,
            "group_size": GROUP,
            "version": "gemm",
            "zero_point": True,
            "modules_to_not_convert": ["model.layers.1.mlp.gate"],
        },
    ),
    "gptq": (gptq, {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": True, "sym": False}),
    "gptq symmetric": (
        lambda *given: gptq(*given, 4, True),
        {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": False, "sym": True},
    ),
    "gptq 8": (
        lambda *given: gptq(*given, 8, True),
        {"quant_method": "gptq", "bits": 8, "group_size": GROUP, "desc_act": False, "sym": True},
    ),
    "w4a16": (packed, _compressed("pack-quantized", **_GROUPS)),
    "w4a16 asymmetric": (
        lambda *given: packed(*given, False),
        _compressed("pack-quantized", **_GROUPS, symmetric=False),
    ),
    "w8a8": (
        as_held("int8"),
        _compressed("int-quantized", _BY_TOKEN | {"type": "int"}, num_bits=8, strategy="channel"),
    ),
    "fp8 rows": (
        as_held("fp8", "row"),
        _compressed(
            "float-quantized", _BY_TOKEN | {"type": "float"}, num_bits=8, type="float", strategy="channel"
        ),
    ),
    "mxfp8": (as_held("mxfp8"), _compressed("mxfp8-quantized", num_bits=8, **_MX)),
    "mxfp4": (as_held("mxfp4", data="weight_packed"), _compressed("mxfp4-pack-quantized", **_MX)),
    "nvfp4": (
        as_held("nvfp4", data="weight_packed", whole="weight_global_scale"),
        _compressed("nvfp4-pack-quantized", type="float", strategy="tensor_group", group_size=16),
    ),
    "modelopt nvfp4": (
        as_held("nvfp4", whole="weight_scale_2"),
        {
            "quant_method": "modelopt",
            "quant_algo": "NVFP4",
            "group_size": 16,
            "ignore": ["lm_head", "model.layers.1.mlp.gate"],
        },
    ),
    "quark mxfp4": (as_held("mxfp4"), _quark("fp4", group_size=32, scale_format="e8m0")),
    "quark uint4": (quark_int4, _quark("uint4", group_size=GROUP)),
    "gpt-oss": (None, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}),
}


def random_model(architecture, **changes):
    import transformers

    config = transformers.AutoConfig.for_model(architecture, **SIZES | MODELS[architecture] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros
            parameter.data.normal_(std=0.1)
    return model.eval()


def _quantized_tensors(name, tensor, write):
    """And its values, or None for a tensor that the tools leave alone."""
    if write is None and name.endswith("_proj"):
        held = quantize(tensor.mT, "mxfp4")
        tensors = {f"{name}_blocks": held.data.unflatten(2, (-1, 16)), f"{name}_scales": held.scale}
        return tensors, dequantize(held, out_dtype=torch.float32).mT
    if write is None or not re.search(r"(_proj|\.w\d)\.weight$", name):
        return {name: tensor}, None
    tensors, values = write(tensor, name)
    return {name.removesuffix("weight") + own: each for own, each in tensors.items()}, values


def write_checkpoint(folder, kind, architecture="qwen3_moe", **changes):
    """Returns its folder and its twin's."""
    (write, quantization), ours, twin = KINDS[kind], folder / "quantised", folder / "twin"
    random_model("gpt_oss" if kind == "gpt-oss" else architecture, **changes).save_pretrained(twin)
    plain, stored = safetensors.torch.load_file(twin / "model.safetensors"), {}
    for name, tensor in sorted(plain.items(), key=lambda item: item[0].endswith("bias")):
        tensors, values = _quantized_tensors(name, tensor, write)
        stored |= {name: each.contiguous().clone() for name, each in tensors.items()}
        plain[name] = tensor.clone() if values is None else values.contiguous()
    ours.mkdir()
    for each, tensors in ((ours, stored), (twin, plain)):
        safetensors.torch.save_file(tensors, each / "model.safetensors", {"format": "pt"})
    config = json.loads((twin / "config.json").read_text())
    (ours / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    return ours, twin
