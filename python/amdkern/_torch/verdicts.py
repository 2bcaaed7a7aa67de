"""Whether amdkern or its rival is faster at a layer's call, by the times in a tuning file.

The names of layers are stored in those files, and must not change.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from amdkern import _C
from amdkern._api import tuning
from amdkern._api.libraries import dtype_name
from amdkern._devices import gpus
from amdkern._torch.weights import Weight

LOSES = "the tuning file says that torch is faster"
TORCH_PLATFORM = "hip" if torch.version.hip else "cuda"


class Contest(NamedTuple):
    """One call, as both sides would make it."""

    layer: str
    size: int  # its tokens or images
    operands: tuple[Any, ...]  # of which the first is a tensor
    ours: Callable[..., Any]  # takes them, a `variant` and a `stream`
    rival: Callable[..., Any] | None
    can_capture: bool = True  # in a graph
    tolerance: float = 2**-5  # between the two results, as a share of their norm


recorder: Callable[[Contest], None] | None = None  # amdkern.tune's, while it runs


def are_consulted() -> bool:
    has_times = tuning.followed is not None and bool(tuning.followed.times)
    return (has_times or recorder is not None) and not _C.is_batch_invariant()


are_consulted._dynamo_marked_constant = True  # type: ignore[attr-defined]


def platform_of(device: torch.device) -> str:
    return TORCH_PLATFORM if device.type == "cuda" else _C.host_platform()


def target_of(device: torch.device) -> str:
    """Of a device that amdkern serves."""
    platform = platform_of(device)
    return "cpu" if platform == "cpu" else str(gpus(platform)[device.index or 0].target)


def sizes_text(sizes: Any) -> str:
    return "x".join(map(str, sizes))


def weight_text(weight: Weight) -> str:
    """Its shape, and all else about it that changes a kernel."""
    data, words = weight.data, [sizes_text((*weight.data.shape[:-1], weight.row_length))]
    if weight.scale is not None:
        words += [weight.format or dtype_name(data.dtype), f"scales={weight.scale.numel()}"]
    if not data.is_contiguous():
        words.append("transposed" if data.mT.is_contiguous() else f"strides={sizes_text(data.stride())}")
    return " ".join(words)


def times_of(target: str, layer: str) -> dict[str, dict[str, float]]:
    return tuning.followed.times.get(target, {}).get(layer, {}) if tuning.followed else {}


def _wins(sizes: dict[str, dict[str, float]], size: int) -> bool | None:
    """Between two sizes that were timed, a call has no saved variant, so there the plan must have won."""
    if any(times.get("differs") for times in sizes.values()):  # from the rival's result
        return False
    if times := sizes.get(str(size)):
        return times["amdkern"] <= times["rival"]
    below = max((each for each in sizes if int(each) < size), key=int, default=None)
    above = min((each for each in sizes if int(each) > size), key=int, default=None)
    if below is None or above is None:
        return None
    return sizes[below]["plan"] <= sizes[below]["rival"] and sizes[above]["plan"] <= sizes[above]["rival"]


def judge(contest: Contest, usual: str | None, target: str | None = None) -> str | None:
    """Why the rival should serve the call. `usual` is the answer where the file has none."""
    if recorder and not target:
        recorder(contest)
    wins = _wins(times_of(target or target_of(contest.operands[0].device), contest.layer), contest.size)
    return usual if wins is None else None if wins else usual or LOSES
