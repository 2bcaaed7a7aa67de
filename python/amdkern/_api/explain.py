"""Questions about a call, answered without running it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from amdkern import _C
from amdkern._api.conv import conv1d, conv2d, conv3d
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.libraries import dtype_name, speaks_torch
from amdkern._api.linear import linear
from amdkern._api.moe import grouped_arguments, grouped_gemm, moe_arguments, moe_gemm
from amdkern._api.scaled import (
    BLOCKSCALE_GEMM,
    MXFP8_GEMM,
    WVSPLITK_GEMM,
    blockscale_gemm,
    mxfp8_gemm,
    scaled_arguments,
)
from amdkern._api.weights import WRAPPERS

Operation = Callable[..., Any]
Answer = tuple[str, int, str]  # the plan in words, its bytes of workspace, and its key in a tuning file


def _ask_extension(explainer: Callable[..., Answer], target: str | None, arguments: dict[str, Any]) -> Answer:
    if arguments["out_dtype"] is not None:
        arguments["out_dtype"] = dtype_name(arguments["out_dtype"])
    return explainer(*arguments.values(), target)


def _ask_conv(rank: int, target: str | None, arguments: dict[str, Any]) -> Answer:
    options = {name: arguments.pop(name) for name in ("out", "workspace", "stream", "variant")}
    return _ask_extension(
        _C.conv_explain, target, {"rank": rank, **arguments, "channels_last": None, **options}
    )


def _ask_scaled(operation: int, target: str | None, arguments: dict[str, Any]) -> Answer:
    a, b, a_scale, b_scale, bias, out_dtype, split_k, *options = arguments.values()
    call: tuple[Any, ...] = (
        *scaled_arguments(operation, a, b, a_scale, b_scale, bias, split_k, out_dtype, *options),
        target,
    )
    return _C.scaled_explain(*call)


def _ask_wvsplitk(target: str | None, arguments: dict[str, Any]) -> Answer:
    scales = arguments.pop("x_scale"), arguments.pop("weight_scale")
    x, weight, bias, *options = arguments.values()
    if all(scale is None for scale in scales) and not isinstance(weight, WRAPPERS):
        return _ask_extension(_C.wvsplitk_explain, target, arguments)
    call: tuple[Any, ...] = (
        *scaled_arguments(WVSPLITK_GEMM, x, weight, *scales, bias, None, *options),
        target,
    )
    return _C.scaled_explain(*call)


def _ask_linear(target: str | None, arguments: dict[str, Any]) -> Answer:
    if speaks_torch(type(arguments["x"])):
        from amdkern._torch import gate

        if reason := gate.why_not_linear(**arguments, target=target):
            return f"linear goes to torch: {reason}", 0, ""
    return _ask(wvsplitk_gemm, (), arguments, target)


_EXPLAINERS: dict[Operation, Callable[[str | None, dict[str, Any]], Answer]] = {
    conv1d: partial(_ask_conv, 1),
    conv2d: partial(_ask_conv, 2),
    conv3d: partial(_ask_conv, 3),
    wvsplitk_gemm: _ask_wvsplitk,
    mxfp8_gemm: partial(_ask_scaled, MXFP8_GEMM),
    blockscale_gemm: partial(_ask_scaled, BLOCKSCALE_GEMM),
    moe_gemm: lambda target, given: _C.moe_explain(*moe_arguments(*given.values()), target),
    grouped_gemm: lambda target, given: _C.grouped_explain(*grouped_arguments(*given.values()), target),
    linear: _ask_linear,
}


def _find(op: Operation | str) -> Operation:
    for known in _EXPLAINERS:
        if op is known or (isinstance(op, str) and op == known.__name__):
            return known
    names = ", ".join(known.__name__ for known in _EXPLAINERS)
    raise ValueError(f"op is {op!r}, but must be one of these functions, or its name: {names}")


def _ask(op: Operation | str, args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None) -> Answer:
    function = _find(op)
    _C.check_target(target)
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return _EXPLAINERS[function](target, dict(call.arguments))


def explain(op: Operation | str, *args: Any, target: str | None = None, **kwargs: Any) -> str:
    """Say how `op(*args, **kwargs)` would run. An argument that fails amdkern's checks raises.

    With a `target` such as "gfx942", the plan is for a typical card of that kind, which need not be there.
    The text is for people, and may change between releases.
    """
    return _ask(op, args, kwargs, target)[0]


def workspace_size(op: Operation | str, *args: Any, target: str | None = None, **kwargs: Any) -> int:
    """The bytes that `op(*args, **kwargs)` needs in `workspace=`. Strides and alignment count too."""
    return _ask(op, args, kwargs, target)[1]


def tuning_key(op: Operation, *args: Any, **kwargs: Any) -> str:
    return _ask(op, args, kwargs, None)[2]
