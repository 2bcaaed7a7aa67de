"""The `vllm.general_plugins` entry point."""

import logging
import re
from functools import cache

KNOWN_RELEASES = ("0.35",)  # the plugin replaces names inside vLLM, which any other release may have moved

logger = logging.getLogger("vllm.amdkern")  # under vLLM's handlers


def _install() -> None:
    """If vLLM lacks a name, this raises before it has changed anything."""
    from amdkern._vllm import compile_cache, experts, linear

    patches = linear.patches() + experts.patches()
    compile_cache.extend_key()
    for owner, name, value in patches:
        setattr(owner, name, value)


@cache  # vLLM may load its plugins more than once
def register() -> None:
    """Routes unquantised linear and expert layers to amdkern, or logs why not and changes nothing."""
    import vllm

    from amdkern._torch import gate

    release = re.match(r"\d+\.\d+", vllm.__version__)
    if not release or release[0] not in KNOWN_RELEASES:
        logger.warning(
            "amdkern changes nothing: it knows vLLM %s, and this is %s",
            ", ".join(KNOWN_RELEASES),
            vllm.__version__,
        )
        return
    if gate.DISABLED:
        logger.info("amdkern changes nothing: AMDKERN_DISABLE is set")
        return
    try:
        _install()
    except (ImportError, AttributeError) as failure:
        logger.warning(
            "amdkern changes nothing: this vLLM is not as its release %s was: %s", release[0], failure
        )
