"""Each operation by torch's own operators, in float32: for gradients, and for the profiler's checks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._activation import Activation
from amdkern._torch.checkpoints import dequantize, round_activations
from amdkern._torch.weights import Weight, values_of

FUNCTIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "relu2": lambda x: F.relu(x).square(),
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def tokens(a: Tensor, scale: Tensor | None, weight: Weight) -> Tensor:
    """Their values. Only the weight that they meet tells int8 from packed fp4."""
    if scale is None:
        return a
    if weight.format == "int8":
        return a * scale
    scales = scale.reshape(-1, scale.shape[-1] if scale.dim() else 1)
    return dequantize(a.reshape(-1, a.shape[-1]), scales, block_rows=1).view(*a.shape[:-1], -1)


def gemm(a: Tensor, b: Weight, a_scale: Tensor | None, bias: Tensor | None) -> Tensor:
    product = F.linear(tokens(a, a_scale, b).float(), values_of(b))
    return product if bias is None else product + bias


def finish(sums: Tensor, activation: str | Activation | None, residual: Tensor | None) -> Tensor:
    """A linear layer's."""
    sums = sums if residual is None else sums + residual
    return activate(sums, activation) if isinstance(activation, Activation) else FUNCTIONS[activation](sums)


def product(
    equation: str | None, a: Tensor, b: Tensor, bias: Any, residual: Any, multiplier: Any, *options: Any
) -> Tensor:
    """gemm, or with an equation contract. `options` are alpha, beta and the activation.

    It is in float64 where float32 would not hold the sums.
    """
    alpha, beta, activation = options[:3]
    a, b = (each.double() if a.dtype in (torch.float64, torch.int8) else each.float() for each in (a, b))
    sums = alpha * (a @ b if equation is None else torch.einsum("".join(equation.split()), a, b))
    sums = finish(
        sums if bias is None else sums + bias,
        activation,
        beta * residual.to(a.dtype) if residual is not None and beta else None,
    )
    return sums if multiplier is None else sums * multiplier


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilation: Sequence[int],
    groups: int,
    activation: str | None = None,
    residual: Tensor | None = None,
    input_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
) -> Tensor:
    """`padding` is before and after, for each axis."""
    dtype = torch.float64 if input.dtype is torch.int8 else torch.float32
    rank, input, weight = weight.dim() - 2, input.to(dtype), weight.to(dtype)
    if input_scale is not None:
        input = input * input_scale.reshape(())
    if weight_scale is not None:
        weight = weight * weight_scale.reshape(-1, *[1] * (rank + 1))
    bias = None if bias is None else bias.to(dtype)
    sums = (F.conv1d, F.conv2d, F.conv3d)[rank - 1](
        padded(input, padding), weight, bias, stride, 0, dilation, groups
    )
    return finish(sums, activation, residual)


def padded(input: Tensor, padding: Sequence[Sequence[int]]) -> Tensor:
    return F.pad(input, [side for sides in reversed(padding) for side in sides])


def conv_weight(
    input: Tensor,
    shape: Sequence[int],
    gradient: Tensor,
    stride: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """conv_backward_weight, as a convolution over the batch: torch's own cannot be differentiated with
    symbolic sizes.
    """
    dtype, rank = torch.float64 if input.dtype is torch.int8 else torch.float32, len(shape) - 2
    input, gradient = (
        each.to(dtype) if each.dim() > rank + 1 else each.to(dtype)[None] for each in (input, gradient)
    )
    if not input.shape[0]:
        return (input.sum() + gradient.sum()).expand(*shape)
    images = torch.unflatten(padded(input, padding), 1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    sums = (F.conv1d, F.conv2d, F.conv3d)[rank - 1](
        images, gradient.transpose(0, 1), None, dilation, 0, stride, groups
    )
    return sums.transpose(0, 1)[tuple(slice(size) for size in shape)].contiguous()


def activate(rows: Tensor, activation: Activation) -> Tensor:
    gate, up = (
        (rows[..., 0::2], rows[..., 1::2])
        if activation.interleaved
        else rows.chunk(2, -1)
        if activation.gated
        else (rows, rows)
    )
    kind, alpha, beta, limit = activation.kind, activation.alpha, activation.beta, activation.limit
    if limit is not None:
        if kind == "swiglustep":
            return F.silu(gate).clamp(max=limit) * (up.clamp(-limit, limit) + beta)
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if kind == "situ":
        return (
            alpha
            * torch.tanh(gate / alpha)
            * torch.sigmoid(gate)
            * (beta * torch.tanh(up / beta) if beta else up)
        )
    value = gate * torch.sigmoid(alpha * gate) if alpha != 1 else FUNCTIONS[kind](gate)
    return value * (up + beta if beta else up) if activation.gated else value


def expert(x: Tensor, weight: Weight, bias: Tensor | None, index: int, is_paired: bool = False) -> Tensor:
    return F.linear(
        x, values_of(weight.expert(index), is_paired), None if bias is None else bias[index].float()
    )


def activations_format(weight: Weight, mode: bool | str) -> str:
    """What quantize_activations makes of the activations that meet this weight."""
    if weight.is_mx:
        return "mxfp4" if mode is True and weight.row_length > weight.data.shape[-1] else "mxfp8"
    return "int8" if weight.format == "int8" else "fp8_block"


def _as_quantized(rows: Tensor, weight: Weight, dtype: torch.dtype, mode: bool | str) -> Tensor:
    if not mode or weight.scale is None:
        return rows
    return round_activations(rows.to(dtype), activations_format(weight, mode))


def grouped(x: Tensor, weights: Weight, offsets: Tensor, bias: Tensor | None) -> Tensor:
    """Every expert sees every row, since shapes may not depend on the routing."""
    owners = (torch.arange(x.shape[0], device=x.device)[:, None] >= offsets).sum(-1, keepdim=True)
    result = x.new_zeros((x.shape[0], weights.data.shape[1]), dtype=torch.float32)
    for index in range(len(weights.data)):
        rows = expert(torch.where(owners == index, x.float(), 0), weights, bias, index)
        result = torch.where(owners == index, rows, result)
    return result


def moe(
    x: Tensor,
    w1: Weight,
    w2: Weight,
    topk_weights: Tensor,
    topk_ids: Tensor,
    w1_bias: Tensor | None,
    w2_bias: Tensor | None,
    activation: Activation,
    expert_map: Tensor | None = None,
    weighs_input: bool = False,
    quantizes: bool | str = False,
) -> Tensor:
    """Every expert sees every token, as above."""
    ids, weights, inputs = (
        topk_ids.long(),
        topk_weights.float(),
        _as_quantized(x.float(), w1, x.dtype, quantizes),
    )
    if expert_map is not None:
        known = (ids >= 0) & (ids < len(expert_map))
        ids = torch.where(known, expert_map[torch.where(known, ids, 0)], -1)
    if weighs_input:  # each route then has a row of its own
        inputs, ids = (inputs[:, None] * weights[:, :, None]).flatten(0, 1), ids.reshape(-1, 1)
        weights = torch.ones_like(ids, dtype=torch.float32)
    result, is_paired = torch.zeros_like(inputs), activation.gated and not activation.interleaved
    for index in range(len(w1.data)):
        routes = ids == index
        chosen, share = routes.any(-1, keepdim=True), torch.where(routes, weights, 0).sum(-1, keepdim=True)
        hidden = activate(expert(torch.where(chosen, inputs, 0), w1, w1_bias, index, is_paired), activation)
        hidden = _as_quantized(hidden, w2, x.dtype, quantizes)
        result = result + torch.where(chosen, share * expert(hidden, w2, w2_bias, index), 0)
    return result.view(*topk_ids.shape, x.shape[1]).sum(1) if weighs_input else result
