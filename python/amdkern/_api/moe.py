"""Expert layers."""

from typing import Any

from amdkern import _C
from amdkern._activation import Activation, as_activation
from amdkern._api.operations import operation
from amdkern._api.weights import unpack

MAX_EXPERTS, MAX_TOP_K = 1024, 32
QUANTIZING = {False: 0, True: 1, "fp8": 2}  # as csrc/ops/moe/moe.h numbers them


@operation
def moe_gemm(
    x: Any,
    w1: Any,
    w2: Any,
    topk_weights: Any,
    topk_ids: Any,
    *,
    w1_scale: Any = None,
    w2_scale: Any = None,
    w1_bias: Any = None,
    w2_bias: Any = None,
    activation: str | Activation = "silu",
    expert_map: Any = None,
    apply_router_weight_on_input: bool = False,
    quantize_activations: bool | str = False,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return a whole expert layer: for each token, the weighted sum of its experts' two-layer networks.

    Args:
        x: [T, H] in bfloat16 or float16, or float32 on the CPU.
        w1: [E, 2I, H], gate rows and then up rows; or [E, I, H] if the activation is not gated.
        w2: [E, H, I]. Either weight is of x's type, fp8, packed fp4, a Quantized or a Preshuffled.
        topk_weights: [T, top_k] in float32, bfloat16 or float16. They are not renormalised.
        topk_ids: [T, top_k] in int32 or int64. A route whose id names no expert is skipped.
        w1_scale, w2_scale: For each expert, what mxfp8_gemm or blockscale_gemm takes with such a weight.
            w1's blocks may also restart at row I. Where the shape fits both, w1 must be a Quantized.
        w1_bias, w2_bias: [E, 2I] and [E, H].
        activation: "silu", "gelu", "gelu_tanh" or "relu2", each gated, or not with "_no_mul" after it;
            gpt-oss's "swigluoai", Step-3.5's "swiglustep" or Kimi K3's "situ"; or an Activation.
        expert_map: [global experts], which gives each id's expert here, or -1.
        apply_router_weight_on_input: Whether the weights multiply x, and not the experts' results.
        quantize_activations: Whether both GEMMs' inputs are quantised as their weights are, for the chip's
            own instructions: by token against int8. With "fp8" they are MXFP8 even against MXFP4 weights.
        out, workspace, stream, variant: As for wvsplitk_gemm.

    Returns:
        [T, H] of x's type, library and device.
    """
    if not isinstance(quantize_activations, (bool, str)) or quantize_activations not in QUANTIZING:
        raise ValueError(
            f"quantize_activations is {quantize_activations!r}, but must be False, True or 'fp8'"
        )
    if not isinstance(apply_router_weight_on_input, bool):
        raise TypeError(
            f"apply_router_weight_on_input is {apply_router_weight_on_input!r}, but must be True or False"
        )
    settings = (
        as_activation(activation)._fields,
        apply_router_weight_on_input,
        QUANTIZING[quantize_activations],
    )
    weights = *unpack(w1, w1_scale, "w1_scale"), w1_bias, *unpack(w2, w2_scale, "w2_scale"), w2_bias
    return _C.moe_gemm(
        x, *weights, topk_weights, topk_ids, expert_map, settings, out, workspace, stream, variant
    )


@operation
def grouped_gemm(
    x: Any,
    weights: Any,
    offsets: Any,
    *,
    weight_scale: Any = None,
    bias: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `x[start:end] @ weights[e].T + bias[e]` for each expert's run of rows, as one [M, N] tensor.

    `offsets` is [E] in int32 or int64, the cumulative ends of the runs. Rows after the last are zeros.
    `x`, `weights`, `weight_scale` and `bias` are of the kinds that moe_gemm takes.
    """
    return _C.grouped_gemm(
        x, *unpack(weights, weight_scale, "weight_scale"), bias, offsets, out, workspace, stream, variant
    )


@operation
def route(
    logits: Any,
    top_k: int,
    *,
    scoring: str = "softmax",
    bias: Any = None,
    groups: int = 1,
    top_groups: int = 1,
    renormalize: bool = False,
    scale: float = 1.0,
    stream: int | None = None,
) -> tuple[Any, Any]:
    """Pick each token's experts, and return moe_gemm's `topk_weights` in float32 and `topk_ids` in int32.

    Args:
        logits: [T, E] in bfloat16, float16 or float32, with any strides.
        top_k: How many to pick. They come best first, and ties go to the lower id.
        scoring: "softmax" or "sigmoid".
        bias: [E] floats, which are added to the scores for picking, and not for the weights.
        groups: How many runs of equal length the experts form.
        top_groups: How many of them a token may use: those whose best two scores have the greatest sum.
        renormalize: Whether a token's weights are divided by their sum.
        scale: Multiplies the weights last.
    """
    results: tuple[Any, Any] = _C.route(
        logits, top_k, scoring, bias, groups, top_groups, renormalize, scale, stream
    )
    return results
