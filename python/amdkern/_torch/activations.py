"""Which Activation an expert module applies. Classes name theirs in many ways, so its values decide."""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import product
from typing import Any

import torch
from torch import Tensor

from amdkern._activation import Activation
from amdkern._torch import references

_PLAIN_KINDS = "silu", "gelu", "gelu_tanh", "relu2"
_known: dict[Any, tuple[Any, ...] | None] = {}


def _functions_of(module: Any) -> list[Any]:
    function = getattr(module, "act_fn", None)
    return list(function.modules()) if isinstance(function, torch.nn.Module) else [function]


def _settings_of(holder: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(
        [item for item in getattr(holder, "__dict__", {}).items() if isinstance(item[1], (int, float, str))]
    )


def _candidates(numbers: list[float], is_gated: bool) -> Iterator[Activation]:
    if not is_gated:
        yield from (Activation(kind, gated=False) for kind in _PLAIN_KINDS)
        return
    for limit, interleaved in product((None, *numbers), (False, True)):
        yield from (Activation(kind, interleaved=interleaved, limit=limit) for kind in _PLAIN_KINDS)
        for alpha, beta in product((1.0, *numbers), (0.0, 1.0)):
            yield Activation("silu", interleaved=interleaved, alpha=alpha, beta=beta, limit=limit)
        if limit:
            yield Activation("swiglustep", interleaved=interleaved, limit=limit)
    yield from (
        Activation("situ", alpha=alpha, beta=beta) for alpha, beta in product(numbers, (0.0, *numbers))
    )


def _probe() -> Tensor:
    """Every pair of values from near zero to past any limit, in rows that tell halves from neighbours."""
    magnitudes = 2 ** torch.arange(-6, 17, 0.75, dtype=torch.float32, device="cpu")
    pairs = torch.cartesian_prod(*[torch.cat((-magnitudes, magnitudes))] * 2)
    return torch.stack((pairs, pairs.roll(17, 0)), -1).flatten(1)


def _identify(module: Any, settings: list[tuple[str, Any]]) -> Activation | None:
    if any(isinstance(each, torch.nn.Module) and each.state_dict() for each in _functions_of(module)):
        return None  # it can be trained
    sums = _probe()
    try:
        wanted = (module._apply_gate if module.has_gate else module.act_fn)(sums.clone())
    except (RuntimeError, TypeError, AttributeError):  # it needs the layer's own width, or its device
        return None
    numbers = {
        float(value)
        for name, value in settings
        if type(value) in (int, float)
        and 1e-30 < value < 1e30
        and any(word in name for word in ("limit", "alpha", "cap", "clamp"))
    }
    slack = (
        1e-6 * (sums[:, :2] * sums[:, 2:]).abs().clamp(max=1e3)
        if module.has_gate
        else 1e-6 * sums.abs().clamp(max=1e3)
    )
    for candidate in _candidates(sorted(numbers), module.has_gate):
        values = references.activate(sums, candidate)
        if (
            values.shape == wanted.shape
            and ((values - wanted).abs() <= 2e-5 * wanted.abs() + slack + 1e-5).all()
        ):
            return candidate
    return None


def _fields_of(module: Any) -> tuple[Any, ...] | None:
    functions = _functions_of(module)
    settings = [item for holder in (module, *functions) for item in _settings_of(holder)]
    kinds = [type(each) if isinstance(each, torch.nn.Module) else each for each in functions]
    key = type(module)._apply_gate, vars(module).get("_apply_gate"), *kinds, *settings
    if key not in _known:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch._C._DisableTorchDispatch():
            found = _identify(module, settings)
        _known[key] = None if found is None else astuple(found)
    return _known[key]


_fields_of._dynamo_marked_constant = True  # type: ignore[attr-defined]


def activation_of(module: Any) -> Activation | None:
    fields = _fields_of(module)
    return None if fields is None else Activation(*fields)
