"""The `vllm.general_plugins` entry point."""

import logging
import re
from functools import cache

KNOWN_RELEASES = ("0.35",)  # the plugin replaces names inside vLLM, which any other release may have moved

logger = logging.getLogger("vllm.amdkern")  # under vLLM's handlers


@cache  # vLLM may load its plugins more than once
def register() -> None:
    """Routes unquantised linear and expert layers to amdkern, or logs why not and changes nothing."""
    import vllm

    from amdkern import _gate

    release = re.match(r"\d+\.\d+", vllm.__version__)
    if not release or release[0] not in KNOWN_RELEASES:
        logger.warning(
            "amdkern changes nothing: it knows vLLM %s, and this is %s",
            ", ".join(KNOWN_RELEASES),
            vllm.__version__,
        )
        return
    if _gate.DISABLED:
        logger.info("amdkern changes nothing: AMDKERN_DISABLE is set")
        return
    try:
        from amdkern import _vllm_layers

        _vllm_layers.install()
    except (ImportError, AttributeError) as failure:
        logger.warning(
            "amdkern changes nothing: this vLLM is not as its release %s was: %s", release[0], failure
        )
    else:
        logger.info("amdkern serves unquantised linear and expert layers")
