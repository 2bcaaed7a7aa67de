"""QuantLinear.from_checkpoint. compressed-tensors writes its own tensors, and torchao the blocked scales."""

import json
import re

import pytest
import torch
from amdkern import Quantized, dequantize, quantize
from amdkern._torch import packed
from amdkern.nn import SERVED, QuantLinear
from support.checkpoints import AWQ_ORDER, words_of
from support.formats import E4M3
from support.processes import need, succeeds

from buildlib.tables import ROOT

ROWS, K = 24, 256

WRITE_WITH_COMPRESSED_TENSORS = """
import sys, torch
sys.path.append(sys.argv[1])
from compressed_tensors.compressors import compress_module, decompress_module
from compressed_tensors.quantization import initialize_module_for_quantization, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

torch.manual_seed(0)
written = {}
for name in sys.argv[3:]:
    layer, scheme = torch.nn.Linear(256, 136, dtype=torch.bfloat16), preset_name_to_scheme(name, ["Linear"])
    layer.weight.data *= 2.0 ** torch.randint(-2, 3, (136, 8)).repeat_interleave(32, 1)
    initialize_module_for_quantization(layer, scheme)
    weight, args, whole = layer.weight.data, scheme.weights, None
    rows, columns = args.block_structure or (136 if args.strategy == "tensor" else 1, args.group_size or 256)
    padded = torch.nn.functional.pad(weight, (0, 0, 0, -136 % rows))
    blocks = padded.unflatten(0, (-1, rows)).unflatten(2, (-1, columns))
    if hasattr(layer, "weight_global_scale"):
        whole = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale=whole)
    layer.weight_scale.data = scale.reshape(layer.weight_scale.shape).to(layer.weight_scale.dtype)
    layer.weight_zero_point.data = zero.reshape(layer.weight_zero_point.shape)
    for own, value in (("input_scale", 1 / 64), ("input_global_scale", 64), ("input_zero_point", 0)):
        if hasattr(layer, own):
            getattr(layer, own).data.fill_(value)
    compress_module(layer)
    tensors = {key: value.clone() for key, value in layer.state_dict().items()}
    decompress_module(layer)
    written[name] = tensors, layer.weight.data
torch.save(written, sys.argv[2])
"""
SCHEMES = {
    "W4A16": "int4",
    "W4A16_ASYM": "int4",
    "W8A16": "int8",
    "W8A8": "int8",
    "FP8": "fp8",
    "FP8_DYNAMIC": "fp8",
    "FP8_BLOCK": "fp8",
    "MXFP8": "fp8",
    "NVFP4": "nvfp4",
    "NVFP4A16": "nvfp4",
    "MXFP4": "mxfp4",
}


def values_in(layer):
    """In the input's own order of columns."""
    with torch.no_grad():
        values = layer(torch.eye(layer.in_features)) - (
            0 if layer.bias is None else layer(torch.zeros(1, layer.in_features))
        )
    assert set(layer.calls) == {SERVED}
    return values.T


def bytes_in(tensors):
    return sum(each.numel() * each.itemsize for each in tensors.values())


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, path = ROOT / "build" / "vllm", tmp_path_factory.mktemp("written") / "layers.pt"
    need((folder / "compressed_tensors").exists(), "compressed-tensors, from `make build/vllm`")
    succeeds("-c", WRITE_WITH_COMPRESSED_TENSORS, folder, path, *SCHEMES)
    return torch.load(path)


def test_compressed_tensors_own_layers_have_its_own_values(written):
    for scheme, format in SCHEMES.items():
        tensors, wanted = written[scheme]
        unbiased = {name: each for name, each in tensors.items() if name != "bias"}
        layer = QuantLinear.from_checkpoint(unbiased, {"quant_method": "compressed-tensors"})
        assert f"weight={format}" in repr(layer), scheme
        assert torch.equal(values_in(layer).to(wanted.dtype), wanted), scheme
        # A zero point grows from a nibble to a byte.
        assert bytes_in(layer.state_dict()) <= bytes_in(unbiased) + ("ASYM" in scheme) * 136, scheme

        layer = QuantLinear.from_checkpoint(
            tensors, {"quant_method": "compressed-tensors"}, quantize_activations=scheme in ("W8A8", "FP8")
        )
        x = torch.randn(3, 256).bfloat16()
        exact = torch.nn.functional.linear(x.float(), wanted.float(), tensors["bias"].float())
        assert (layer(x) - exact).norm() < 0.04 * exact.norm(), scheme
        assert (layer.input_scale is not None) == (scheme == "FP8")


def integers_of(group, bits=4, is_symmetric=False):
    """Codes [K, N], zero points and scales [K / group, N], and each column's group."""
    zero = torch.randint(2**bits, (K // group, ROWS))
    zero = torch.full_like(zero, 2 ** (bits - 1)) if is_symmetric else zero
    return (
        torch.randint(2**bits, (K, ROWS)),
        zero,
        (torch.rand(zero.shape) + 0.5).half(),
        torch.arange(K) // group,
    )


def values_of(codes, zero, scale, groups):
    return ((codes - zero[groups]) * scale[groups].float()).T


def awq(group=128):
    codes, zero, scale, _ = parts = integers_of(group)
    tensors = {
        "qweight": words_of(codes, order=AWQ_ORDER),
        "qzeros": words_of(zero, order=AWQ_ORDER),
        "scales": scale,
    }
    return (
        tensors,
        {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"},
        values_of(*parts),
    )


def gptq(group=128, bits=4, is_symmetric=False, writer="gptq", act_order=False):
    codes, zero, scale, groups = integers_of(group, bits, is_symmetric)
    groups = groups[torch.randperm(K)] if act_order else groups
    config = {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": -1 if group == K else group,
        "desc_act": act_order,
    }
    stored = words_of(zero - int(writer == "gptq"), bits)
    if writer == "gptqmodel":
        stored, config["meta"] = stored - 0x11111111, {"quantizer": ["gptqmodel:4.2.0"]}
    if writer == "gptq_v2":
        config["checkpoint_format"] = writer
    tensors = {
        "qweight": words_of(codes.T, bits).T.contiguous(),
        "qzeros": stored,
        "scales": scale,
        "g_idx": groups.int(),
    }
    return tensors, config, values_of(codes, zero, scale, groups)


def quark(dtype="uint4", method="reorder", group=128):
    codes, zero, scale, _ = parts = integers_of(group, is_symmetric=dtype == "int4")
    order, shift = AWQ_ORDER if method == "reorder" else None, 8 * (dtype == "int4")
    tensors = {
        "weight": words_of(codes - shift, order=order),
        "weight_scale": scale,
        "weight_zero_point": words_of(zero - shift, order=order),
    }
    if group == K:  # by channel, which is not transposed
        tensors = {name: each[0] for name, each in tensors.items()} | {
            "weight": words_of(codes.T - shift, order=order)
        }
    scheme = {"dtype": dtype, "qscheme": "per_channel" if group == K else "per_group", "group_size": group}
    config = {
        "quant_method": "quark",
        "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}},
        "layer_quant_config": {"*.up": {"weight": scheme}},
        "export": {"pack_method": method},
    }
    return tensors, config, values_of(*parts)


def as_stored(method, format, block=None, scale="weight_scale"):
    weight = quantize(torch.randn(ROWS, K), format, block=block)
    tensors, scheme = (
        {"weight": weight.data, scale: weight.scale},
        {"dtype": format, "qscheme": "per_group" if block else "per_channel"},
    )
    if format == "nvfp4":
        tensors |= {"weight_scale_2": weight.global_scale.reshape(()), "input_scale": torch.tensor(0.1)}
    if (method, format) == ("quark", "int8") and block:
        tensors = {name: each.T for name, each in tensors.items()}
    return (
        tensors,
        {"quant_method": method, "global_quant_config": {"weight": scheme}},
        dequantize(weight, out_dtype=torch.float32),
    )


def ct_act_order():
    codes, zero, scale, groups = integers_of(64, is_symmetric=True)
    groups = groups[torch.randperm(K)]
    tensors = {
        "weight_packed": words_of(codes.T),
        "weight_scale": scale.T,
        "weight_shape": torch.tensor([ROWS, K]),
        "weight_g_idx": groups.int(),
    }
    return tensors, {"quant_method": "compressed-tensors"}, values_of(codes, zero, scale, groups)


CHECKPOINTS = {
    **{f"AWQ, {group}": lambda group=group: awq(group) for group in (32, 128, K)},
    **{
        f"GPTQ by {writer}": lambda writer=writer: gptq(32, writer=writer)
        for writer in ("gptq", "gptq_v2", "gptqmodel")
    },
    "GPTQ, symmetric by row": lambda: gptq(K, is_symmetric=True),
    "GPTQ, act-order": lambda: gptq(64, act_order=True),
    "GPTQ, 8 bits in act-order": lambda: gptq(128, 8, True, act_order=True),
    "compressed-tensors, act-order": ct_act_order,
    "ModelOpt, NVFP4": lambda: as_stored("modelopt", "nvfp4"),
    "ModelOpt, fp8": lambda: as_stored("modelopt", "fp8", (ROWS, K)),
    "DeepSeek's fp8": lambda: as_stored("fp8", "fp8", scale="weight_scale_inv"),
    **{
        f"Quark, {format}": lambda format=format: as_stored("quark", format)
        for format in ("mxfp4", "int8", "nvfp4")
    },
    "Quark, int8 in groups": lambda: as_stored("quark", "int8", (1, 32)),
    "Quark, uint4": quark,
    "Quark, int4 in order": lambda: quark("int4", "order", 32),
    "Quark, uint4 by channel": lambda: quark(group=K),
}


def named(tensors):
    others = {"model.up_2.weight": torch.ones(1), "model.norm.weight": torch.ones(1)}
    return others | {f"model.up.{name}": each.clone() for name, each in tensors.items()}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_layer_has_its_checkpoints_values_in_no_more_memory(name):
    tensors, config, wanted = CHECKPOINTS[name]()
    given = named(tensors)
    layer = QuantLinear.from_checkpoint(given, json.loads(json.dumps(config)), "model.up")
    torch.testing.assert_close(values_in(layer), wanted, rtol=2**-23, atol=0)
    zeros = 0 if layer.weight_zero is None else layer.weight_zero.numel() // 2  # which grow to a byte each
    assert bytes_in(layer.state_dict()) <= bytes_in(tensors) + zeros
    assert (layer.input_order is not None) == ("act-order" in name)
    assert all(torch.equal(given[f"model.up.{key}"].float(), each.float()) for key, each in tensors.items())
    x = torch.ones(2, K, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad[0], wanted.sum(0), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_repacking_in_slices_gives_the_same_values(name, monkeypatch):
    monkeypatch.setattr(packed, "_LEAST_SLICE_CODES", 16 * K)  # a whole slice, and half of one
    tensors, config, wanted = CHECKPOINTS[name]()
    layer = QuantLinear.from_checkpoint(named(tensors), config, "model.up")
    torch.testing.assert_close(values_in(layer), wanted, rtol=2**-23, atol=0)


@pytest.mark.parametrize(
    ("make", "tensors", "config", "text"),
    [
        (awq, {}, {"version": "gemv"}, "version='gemv', but amdkern reads only 'gemm'"),
        (awq, {}, {"quant_method": "bitsandbytes"}, "must have one of awq, gptq, compressed-tensors"),
        (awq, {}, {"quant_method": "gptq"}, "model.up.scales has shape [2, 24], but must be [any, 3]"),
        (awq, {}, {"group_size": 64}, "must be [24, 4] for blocks of 1 x 64"),
        (awq, {"qzeros": None}, {}, "has no tensor model.up.qzeros"),
        (awq, {"pre_quant_scale": torch.ones(K)}, {}, "does not know what model.up.pre_quant_scale means"),
        (lambda: awq(16), {}, {}, "int4 must have (1, 32), (1, 64), (1, 128) or a row"),
        (gptq, {}, {"bits": 3}, "bits=3, but amdkern reads only 4 or 8"),
        (gptq, {}, {"checkpoint_format": "marlin"}, "checkpoint_format='marlin'"),
        (gptq, {"g_idx": None}, {"desc_act": True}, "has no tensor model.up.g_idx"),
        (
            gptq,
            {"g_idx": (torch.arange(K) > 99).int()},
            {},
            "g_idx must give each of 256 columns one of 2 groups",
        ),
        (gptq, {"g_idx": (torch.arange(K) > 199).int()}, {}, "g_idx must give"),
        (lambda: gptq(bits=8), {}, {}, "only 4-bit weights may have zero points"),
        (quark, {}, {"layer_quant_config": {}}, "the dtype 'fp8_e4m3', but its integers must be int4"),
        (
            ct_act_order,
            {"weight_g_idx": None},
            {"config_groups": {"a": {"weights": {"group_size": 72}}}},
            "has block=(1, 72)",
        ),
        (ct_act_order, {"weight_shape": torch.tensor([ROWS, 2 * K])}, {}, "codes of 4 or 8 bits"),
        (
            lambda: as_stored("modelopt", "nvfp4"),
            {"weight_scale_2": None},
            {},
            "no tensor model.up.weight_scale_2",
        ),
        (lambda: as_stored("quark", "int8"), {"weight_zero_point": torch.ones(ROWS)}, {}, "is not zero"),
        (lambda: as_stored("modelopt", "fp8"), {"weight": torch.ones(ROWS, K)}, {}, "stays a Linear"),
    ],
)
def test_what_would_be_misread_is_refused(make, tensors, config, text):
    own_tensors, own_config, _ = make()
    given = {name: each for name, each in (own_tensors | tensors).items() if each is not None}
    with pytest.raises((ValueError, TypeError), match=re.escape(text)):
        QuantLinear.from_checkpoint(named(given), own_config | config, "model.up.")


BLOCK_WITH_TORCHAO = """
import sys, torch
sys.path.append(sys.argv[1])
from torchao.prototype.mx_formats.utils import to_blocked
torch.save([to_blocked(scale) for scale in torch.load(sys.argv[2])], sys.argv[2])
"""


def test_scales_in_cublas_order_are_taken_when_the_caller_says_so(tmp_path):
    folder = ROOT / "build" / "torchao"
    need(folder.exists(), "torchao, from `make build/torchao`")
    plain = torch.randn(200, 224) * 2.0 ** torch.randint(-4, 4, (200, 7)).repeat_interleave(32, 1)
    weights = [quantize(plain, format) for format in ("mxfp8", "mxfp4", "nvfp4")]
    torch.save([weight.scale for weight in weights], tmp_path / "scales.pt")
    succeeds("-c", BLOCK_WITH_TORCHAO, folder, tmp_path / "scales.pt")
    for weight, blocked in zip(weights, torch.load(tmp_path / "scales.pt"), strict=True):
        given = Quantized(weight.data, blocked, weight.format, global_scale=weight.global_scale)
        with pytest.raises(ValueError, match="has shape"):
            QuantLinear(given)
        layers = [QuantLinear(given, blocked_scales=True)]
        if blocked.dtype is not E4M3:
            layers.append(QuantLinear(weight.data, blocked, blocked_scales=True))
        for layer in layers:
            torch.testing.assert_close(
                values_in(layer), dequantize(weight, out_dtype=torch.float32), rtol=2**-23, atol=0
            )
