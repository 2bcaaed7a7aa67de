"""Finds a checkpoint's class and quantisation, and has transformers load it through amdkern's quantiser."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from amdkern._torch import gate, loaders, quantizing
from amdkern._transformers.quantizer import METHOD, Request
from amdkern.nn import replace

_METHODS = (*loaders.LOADERS, "mxfp4")
_OF_THE_HUB = "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"
# Older tools leave config.json as it was, and write a file of their own.
_OWN_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}
_AUTO_CLASSES = "AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForSeq2SeqLM", "AutoModel"


def _from_own_file(name: str, hub: dict[str, Any]) -> dict[str, Any] | None:
    for file, method in _OWN_FILES.items():
        quietly = {
            "_raise_exceptions_for_missing_entries": False,
            "_raise_exceptions_for_connection_errors": False,
        }
        if (path := cached_file(name, file, **quietly, **hub)) is None:
            continue
        try:
            stored = json.loads(Path(path).read_bytes())
        except ValueError as failure:
            raise ValueError(f"{path} is not JSON: {failure}") from None
        if not isinstance(stored, dict):
            raise ValueError(f"{path} must hold a JSON object")
        of_awq = (
            {"bits": stored.get("w_bit"), "group_size": stored.get("q_group_size")}
            if "w_bit" in stored
            else {}
        )
        return {"quant_method": method, **of_awq, **stored}
    return None


def _take_quantization(config: Any) -> dict[str, Any] | None:
    """Out of the config, so that transformers starts no quantiser of its own."""
    found = [
        vars(each).pop("quantization_config", None) for each in (config, config.get_text_config(decoder=True))
    ]
    stored = next(filter(None, found), None)
    if stored is None:
        return None
    stored = dict(stored if isinstance(stored, dict) else stored.to_dict())
    method = stored.get("quant_method", "modelopt" if "quant_algo" in stored else None)
    return stored | {"quant_method": getattr(method, "value", method)}


def _check_quantization(stored: dict[str, Any]) -> None:
    if stored["quant_method"] not in _METHODS:
        raise ValueError(
            f"the checkpoint has quant_method={stored['quant_method']!r}, but amdkern reads only "
            f"{', '.join(_METHODS)}"
        )
    transforms = ((stored.get("transform_config") or {}).get("config_groups") or {}).values()
    if any(not each["location"].startswith("weight") for group in transforms for each in group["apply"]):
        raise ValueError(
            "the checkpoint's transform_config rotates activations as the model runs, which amdkern does not"
        )


def _class_for(config: Any) -> Any:
    of_own_code = [name for name in _AUTO_CLASSES if name in (getattr(config, "auto_map", None) or {})]
    if not type(config).__module__.startswith("transformers.") and of_own_code:
        return getattr(transformers, of_own_code[0])
    named = [getattr(transformers, name, None) for name in config.architectures or ()]
    usual = [
        kind for name in _AUTO_CLASSES if type(config) in (kind := getattr(transformers, name))._model_mapping
    ]
    return next(filter(None, [*named, *usual]), transformers.AutoModel)


def _dtype_for(config: Any, device_map: Any) -> Any:
    """On a GPU, quantised weights meet only 16-bit tokens."""
    is_on_gpu = torch.cuda.is_available() and device_map not in (None, "cpu")
    has_float32 = not gate.why_not_device(torch.device("cuda" if is_on_gpu else "cpu"), torch.float32)
    return "auto" if has_float32 or config.dtype in (torch.bfloat16, torch.float16) else torch.bfloat16


def load(name: str, format: str | None, kwargs: dict[str, Any]) -> Any:
    if format is not None:
        quantizing.check_format(format)
    for option in ("quantization_config", "distributed_config", "tp_plan", "gguf_file"):
        if kwargs.get(option) is not None:
            raise TypeError(f"{option} was given, but load() has no way to follow it")
    hub = {option: kwargs.pop(option) for option in (*_OF_THE_HUB, "trust_remote_code") if option in kwargs}
    dtype, config = kwargs.pop("dtype", None) or kwargs.pop("torch_dtype", None), kwargs.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        config, kwargs = transformers.AutoConfig.from_pretrained(
            config or name, return_unused_kwargs=True, **hub, **kwargs
        )
        kwargs.pop("name_or_path", None)
    stored = _take_quantization(config) or _from_own_file(
        name, {key: hub[key] for key in _OF_THE_HUB if key in hub}
    )
    if stored and format:
        raise ValueError(
            f"quantize is {format!r}, but the checkpoint is quantised already, by {stored['quant_method']}"
        )
    if stored:
        _check_quantization(stored)
        config.quantization_config = {"quant_method": METHOD, "stored": stored}
    if stored or format:
        dtype = dtype or _dtype_for(config, kwargs.get("device_map"))
        # The hub's kernels read 16-bit parameters.
        kwargs = {"use_kernels": False, **kwargs, "quantization_config": format and Request(format=format)}
    loaded = _class_for(config).from_pretrained(name, config=config, dtype=dtype, **hub, **kwargs)
    replace(loaded[0] if isinstance(loaded, tuple) else loaded)
    return loaded
