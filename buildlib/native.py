"""The chips of the GPUs in this machine, named as their runtime will name them to amdkern."""

import ctypes
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def _amd_chip(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _chips_of_kfd() -> list[str]:
    """The kernel driver knows them where the only HIP runtime is inside a torch that pip hides from us."""
    versions = []
    for node in sorted(KFD_NODES.glob("*/properties")):
        with suppress(PermissionError):  # a GPU that this container was not given
            versions += map(int, re.findall(r"^gfx_target_version ([1-9]\d*)", node.read_text(), re.M))
    if versions and (override := re.findall(r"\d+", os.environ.get("HSA_OVERRIDE_GFX_VERSION", ""))):
        return [_amd_chip(*map(int, [*override, 0, 0][:3]))]
    return [_amd_chip(version // 10000, version // 100 % 100, version % 100) for version in versions]


def _chips_of_hip(library: str) -> list[str]:
    try:
        hip = ctypes.CDLL(library)
        describe = hip.hipGetDevicePropertiesR0600
    except (OSError, AttributeError):
        return []
    count, properties, chips = ctypes.c_int(), ctypes.create_string_buffer(4096), []
    hip.hipGetDeviceCount(ctypes.byref(count))
    for index in range(count.value):
        describe(properties, index)
        chips += re.findall(r"gfx[0-9a-f]+", properties.raw.decode("latin-1"))[-1:]
    return chips


def _amd_chips() -> list[str]:
    if library := os.environ.get("AMDKERN_HIP_LIBRARY"):
        return _chips_of_hip(library)
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    return _chips_of_kfd() or _chips_of_hip(f"{rocm}/lib/libamdhip64.so")  # WSL has no KFD


def _nvidia_chips() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return [f"sm_{major}{minor}" for major, minor in re.findall(r"^(\d+)\.(\d)$", listing, re.M)]


def chips() -> list[str]:
    return list(dict.fromkeys(_amd_chips() + _nvidia_chips()))
