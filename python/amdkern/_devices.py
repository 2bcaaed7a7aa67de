"""Which devices there are. The first question opens the GPU runtime, so ask after a fork and not before."""

import importlib
import importlib.util
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from amdkern import _C

GPU_PLATFORMS = ("hip", "cuda")


@dataclass(frozen=True)
class DeviceInfo:
    platform: str  # "hip", "cuda" or "cpu"
    index: int
    name: str
    chip: str  # such as "gfx942" or "sm_90"; on the CPU, its best variant
    compute_units: int  # on the CPU, its threads
    target: str | None  # the kernels that serve it
    problem: str | None  # why none do

    def __str__(self) -> str:
        if self.platform == "cpu":
            return f"cpu: {self.chip}, {self.compute_units} threads"
        service = f"served by {self.target}" if self.target else f"not served: {self.problem}"
        card = f"{self.name}, {self.chip}, {self.compute_units} compute units"
        return f"{self.platform}:{self.index}: {card}, {service}"


def open_runtime(platform: str) -> tuple[str, str, int]:
    """Path, version and device count, or a RuntimeError that says why there is none."""
    if platform == "hip" and "torch" not in sys.modules and _torch_is_for_rocm():
        importlib.import_module("torch")  # its runtime must be the one: a second copy in the process crashes
    return _C.runtime(platform)


@cache
def _torch_is_for_rocm() -> bool:
    spec = importlib.util.find_spec("torch")
    return bool(spec and spec.origin and (Path(spec.origin).parent / "lib" / "libtorch_hip.so").exists())


def find_rocm_from_pip() -> None:
    """Its runtime lies in a package of its own, where the dynamic linker does not look."""
    spec = importlib.util.find_spec("_rocm_sdk_core")
    for folder in (spec and spec.submodule_search_locations) or ():
        if libraries := sorted(Path(folder).glob("lib/libamdhip64.so*")):
            _C.set_pip_hip_library(os.fsencode(libraries[0]))


@cache
def _gpus_of_open_runtime(platform: str) -> tuple[DeviceInfo, ...]:
    _, _, count = open_runtime(platform)
    return tuple(DeviceInfo(platform, index, *_C.gpu(platform, index)) for index in range(count))


def gpus(platform: str) -> tuple[DeviceInfo, ...]:
    """Having none is not remembered: a framework that is imported later may bring a runtime."""
    try:
        return _gpus_of_open_runtime(platform)
    except RuntimeError:
        return ()


def all_gpus() -> list[DeviceInfo]:
    return [gpu for platform in GPU_PLATFORMS for gpu in gpus(platform)]


def cpu() -> DeviceInfo:
    return DeviceInfo("cpu", 0, "CPU", *_C.cpu(), target="cpu", problem=None)


def _nth(devices: tuple[DeviceInfo, ...], index: int) -> DeviceInfo | None:
    if not isinstance(index, int):
        raise TypeError(f"index is {index!r}, but must be an int")
    return devices[index] if 0 <= index < len(devices) else None


def device_info(index: int = 0) -> DeviceInfo:
    """Describe a GPU, AMD's if there are both kinds, or the CPU where there is none."""
    devices = gpus("hip") or gpus("cuda") or (cpu(),)
    if not (device := _nth(devices, index)):
        raise ValueError(f"index is {index}, but must be from 0 to {len(devices) - 1}")
    return device


def _amd_chip(index: int) -> str:
    device = _nth(gpus("hip"), index)
    return device.chip if device else ""


def on_gfx9(index: int = 0) -> bool:
    """Whether AMD GPU `index` is a gfx90a, gfx942 or gfx950. Like its siblings, False where there is none."""
    return _amd_chip(index) in ("gfx90a", "gfx942", "gfx950")


def on_gfx950(index: int = 0) -> bool:
    """Whether AMD GPU `index` is a gfx950."""
    return _amd_chip(index) == "gfx950"


def on_gfx11(index: int = 0) -> bool:
    """Whether AMD GPU `index` is any gfx11xx."""
    return _amd_chip(index).startswith("gfx11")


def on_gfx12(index: int = 0) -> bool:
    """Whether AMD GPU `index` is a gfx120x. A gfx1250 is not."""
    return _amd_chip(index).startswith("gfx120")


def on_gfx1250(index: int = 0) -> bool:
    """Whether AMD GPU `index` is a gfx1250."""
    return _amd_chip(index) == "gfx1250"
