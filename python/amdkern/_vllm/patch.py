"""A change to vLLM, as data, so that the plugin can make all of its changes or none."""

from typing import Any

Patch = tuple[Any, str, Any]  # a module or class of vLLM's, a name in it, and the new value
