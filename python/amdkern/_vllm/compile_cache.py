"""amdkern's part of the key of vLLM's compile cache.

A cached graph holds our operator or vLLM's, by choices that were made when it was traced, and vLLM
runs it with no guards. So whatever those choices depend on must be in the key.
"""

import hashlib
import os
from functools import partial
from pathlib import Path

from vllm import envs

import amdkern
from amdkern._api import tuning
from amdkern._vllm import choices
from amdkern._vllm.patch import Patch

_PACKAGE = Path(amdkern.__file__).parent
# With the plugin installed, AMDKERN_DISABLE can only be a spelling of "no". Of a tuning file, the times
# count.
_CHANGE_NO_GRAPH = ("AMDKERN_DISABLE", "AMDKERN_LOG", "AMDKERN_TUNING")


def _key() -> str:
    """The files, and not the version: two builds of one version can have kernels for different chips."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("AMDKERN_") and name not in _CHANGE_NO_GRAPH
    )
    # vLLM's key has the other choices, but not VLLM_TUNED_CONFIG_FOLDER.
    times = tuning.followed.times if tuning.followed else {}
    digest = hashlib.sha256(repr((settings, choices.for_experts("auto"), times)).encode())
    for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.so")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def patch() -> Patch:
    """vLLM hashes the value of each entry in this table."""
    if not callable(envs.compile_factors):
        raise AttributeError("envs.compile_factors is no function")
    choices.for_experts("auto")  # whose settings must exist
    return partial(envs.environment_variables.__setitem__, "AMDKERN_PLUGIN", _key)
