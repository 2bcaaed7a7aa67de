"""The `vllm.general_plugins` entry point."""

import importlib
import logging
import re
from functools import cache

TESTED_RELEASES = (0, 35), (0, 36)

# Each checks what it relies on, and fails alone.
_PARTS = {
    "unquantised linear layers": "amdkern._vllm.linear",
    "unquantised expert layers": "amdkern._vllm.experts",
    "quantised layers": "amdkern._vllm.quantized",
}
_CHANGED = ImportError, AttributeError, TypeError

logger = logging.getLogger("vllm.amdkern")  # under vLLM's handlers


def _install(version: str) -> None:
    from vllm import envs

    from amdkern._api.invariance import set_batch_invariant
    from amdkern._vllm import compile_cache

    extend_key, patches = compile_cache.patch(), []
    for part, module in _PARTS.items():
        try:
            patches += importlib.import_module(module).patches()
        except _CHANGED as failure:
            logger.warning("amdkern leaves %s to vLLM %s, which has changed: %s", part, version, failure)
    if envs.VLLM_BATCH_INVARIANT:
        set_batch_invariant(True)
    for patch in (extend_key, *patches):
        patch()


@cache  # vLLM may load its plugins more than once
def register() -> None:
    """Routes linear and expert layers to amdkern, and logs any kind that it must leave to vLLM."""
    import vllm

    from amdkern._torch import gate

    if gate.DISABLED:
        logger.info("amdkern changes nothing: AMDKERN_DISABLE is set")
        return
    release = tuple(map(int, re.findall(r"\d+", vllm.__version__)[:2]))
    tested = " and ".join("{}.{}".format(*each) for each in TESTED_RELEASES)
    # A build from a checkout with no tags calls itself 0.1.dev.
    if release < TESTED_RELEASES[0] and "dev" not in vllm.__version__:
        logger.warning(
            "amdkern changes nothing: it is for vLLM %s or later, and this is %s", tested, vllm.__version__
        )
        return
    if release not in TESTED_RELEASES:
        logger.warning(
            "amdkern was tested with vLLM %s, and checks what it relies on in %s", tested, vllm.__version__
        )
    try:
        _install(vllm.__version__)
    except _CHANGED as failure:
        logger.warning("amdkern changes nothing, as vLLM %s has changed: %s", vllm.__version__, failure)
