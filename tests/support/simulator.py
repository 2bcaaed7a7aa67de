"""Running a process under rocjitsu, AMD's ISA simulator."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from buildlib import standins
from support import amd

# The stock configuration that each target starts from.
CONFIGS = {
    "gfx90a": "gfx942_cdna3_kmd",
    "gfx942": "gfx942_cdna3_kmd",
    "gfx950": "gfx950_cdna4_kmd",
    "gfx1100": "gfx1100_w7900",
    "gfx1151": "gfx1151",
    "gfx1201": "gfx1201_r9700",
    "gfx1250": "gfx1250",
    "gfx11-generic": "gfx1151",
    "gfx12-generic": "gfx1201_r9700",
}
KNOWN_TO_HIP_6_3 = ("gfx90a", "gfx942", "gfx1100", "gfx1151", "gfx1201")
SIBLINGS = {"gfx11-generic": "gfx1150", "gfx12-generic": "gfx1200"}


def stock_configs():
    program = shutil.which("rocjitsu")
    if not program:
        pytest.exit("rocjitsu, AMD's ISA simulator, is not on PATH: see docs/simulator.md", returncode=2)
    folder = Path(
        os.environ.get("ROCJITSU_CONFIGS") or Path(program).resolve().parents[1] / "share/rocjitsu/configs"
    )
    if not folder.is_dir():
        pytest.exit(f"rocjitsu's configurations are not in {folder}: set ROCJITSU_CONFIGS", returncode=2)
    return folder


def real_runtime():
    path = os.environ.get("HIP_RUNTIME", "")
    if not Path(path).is_file():
        pytest.exit(f"HIP_RUNTIME is {path!r}, but must be the path of a real libamdhip64.so", returncode=2)
    return path


def options(target, folder, *, real_hip=False, races=False, gpus=1, sibling=None):
    """What run_python() takes to put CPU tensors on the simulated target."""
    assert target in amd._C.built_targets(), f"amdkern was built without {target}"
    stock = (stock_configs() / f"{CONFIGS[target]}.json").read_text()
    if target.startswith(
        "gfx11"
    ):  # these chips have 106 scalar registers, and s104 would be the next wave's s0
        stock = stock.replace('"sgprs_per_wf", "value": "104"', '"sgprs_per_wf", "value": "128"')
    if target == "gfx1250":  # the chip has twice the LDS
        stock = re.sub(r'("lds_size_kb"(?:, "value")?: *"?)160', r"\g<1>320", stock)
    config = json.loads(stock)
    if target == "gfx90a":  # it has no configuration of its own
        config["vm"]["arch"] = "cdna2"
        config["vm"]["gpu"]["device"]["gfx_target_version"] = 90010
    if sibling:  # as a gfx_target_version
        config["vm"]["gpu"]["device"]["gfx_target_version"] = sibling
    config["vm"]["gpu"]["num_gpus"] = gpus
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    env = amd.on_library(real_runtime() if real_hip else standins.hipkfd(amd.clang()))
    env["ROCJITSU_RUNTIME_DIR"] = folder  # where the launcher leaves a note for its library: one for each run
    if real_hip:  # it may need a newer libstdc++ than the system's, which torch would load first
        env["LD_LIBRARY_PATH"] = Path(real_runtime()).parent
    if target in SIBLINGS:
        env["STANDIN_CHIPS"] = SIBLINGS[target]
    if races:
        env["RJ_RACE"] = 1
    return {"env": env, "prefix": ("rocjitsu", "--config", path, "--"), "timeout": 3600}


def races_in(output):
    return output[output.find("RACE type=") :][:3000] if "RACE type=" in output else ""
