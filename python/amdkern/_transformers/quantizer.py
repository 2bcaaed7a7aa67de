"""The quantiser that transformers calls as it loads and saves a model."""

import re
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, logging
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from amdkern._torch import exporting, holders, quantizing
from amdkern._torch.loaders import Config
from amdkern._transformers import reading, saving, sources
from amdkern._transformers.files import Files

METHOD = "amdkern"


@register_quantization_config(METHOD)
class Request(QuantizationConfigMixin):
    """A checkpoint's own config, or a format to quantise to. It lasts only while the model loads."""

    def __init__(
        self, stored: Config | None = None, format: str | None = None, quant_method: Any = METHOD
    ) -> None:
        self.quant_method, self.stored, self.format = quant_method, stored, format


def choose(model: torch.nn.Module, format: str) -> quantizing.Choice:
    """It leaves the layers that transformers keeps in float32, as they would overflow in the model's type."""
    kept = set()
    for path, each in model.named_modules():
        if isinstance(each, PreTrainedModel) and each._get_dtype_plan(each.dtype):
            wanted = re.compile(
                "|".join(name.replace("*", ".*") for name in each._get_dtype_plan(each.dtype))
            )
            kept |= {name for name, _ in each.named_parameters(path) if wanted.search(name)}
    return quantizing.choose(model, format, frozenset(kept))


def _owner(model: torch.nn.Module, key: str) -> tuple[torch.nn.Module, str]:
    path, _, name = key.rpartition(".")
    return model.get_submodule(path), name


class _Quantize(ConversionOps):
    """Each weight as it arrives, so that the 16-bit model is never whole."""

    def __init__(self, choice: quantizing.Choice) -> None:
        self._choice = choice

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        for key in input_dict.keys() & self._choice.weights.keys():
            (module, name), given = self._choice.weights[key], input_dict.pop(key)
            values, wanted = given[0] if isinstance(given, list) else given, getattr(module, name)
            if values.shape != wanted.shape:
                raise ValueError(
                    f"{key} has shape {list(values.shape)}, but the model's is {list(wanted.shape)}"
                )
            quantizing.quantize_parameter(module, name, values, self._choice)
            context["missing_keys"].discard(key)
        return input_dict


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    quantization_config: Request

    def __init__(self, quantization_config: Request, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self._cache_scales: dict[str, Tensor] = {}
        self._forget()

    def _forget(self) -> None:
        """What only loading needs. The model keeps its quantiser, through copies and pickles too."""
        self._choice = quantizing.Choice("", 0, {})
        self._files = Files(())
        self._model: Any = None
        self._sources: dict[str, list[sources.Source]] = {}

    def validate_environment(self, *_: Any, device_map: Any = None, **others: Any) -> None:
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError(
                "the device map offloads layers, but quantised ones must stay where they run: give the model "
                'more GPU memory, or load it on the CPU with device_map="cpu"'
            )

    @property
    def quantized_element_size(self) -> float:
        return 1.05 if str(self.quantization_config.format).endswith("8") else 0.6  # with the scales

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self._choice.weights

    def get_quantize_ops(self) -> _Quantize:
        return _Quantize(self._choice)

    def _process_model_before_weight_loading(self, model: Any, **context: Any) -> None:
        if format := self.quantization_config.format:
            self._choice = choose(model, format)
        else:
            self._model, self._files = model, Files(context["checkpoint_files"])

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        """Only now are the model's names for the checkpoint's tensors known."""
        model, config = self._model, self.quantization_config.stored
        if config is None or not self._files:
            return weight_conversions
        self._sources, unused = sources.find(model, self._files, config["quant_method"], weight_conversions)
        self._cache_scales = sources.cache_scales(self._files, weight_conversions)
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()} & self._sources.keys()
        for key in tied:  # it has codes of its own
            model.all_tied_weights_keys = {
                a: b for a, b in model.all_tied_weights_keys.items() if key not in (a, b)
            }
        for key, found in self._sources.items():
            reading.reserve(*_owner(model, key), found, self._files)
        expected = {
            re.sub(r"\d+", r"\\d+", re.escape(each))
            for each in (*(f"{each}." for each in unused), *self._cache_scales)
        }
        model._keys_to_ignore_on_load_unexpected = {
            *(model._keys_to_ignore_on_load_unexpected or ()),
            *(f"^{each}" for each in expected),
        }
        model._keys_to_ignore_on_load_missing = {*(model._keys_to_ignore_on_load_missing or ()), "_codes$"}
        return weight_conversions

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        request = self.quantization_config
        try:
            if request.stored is None:
                quantizing.quantize_layers(self._choice)  # any that were not in the checkpoint
                request.stored = saving.plan_standard(model)
            places = [(*_owner(model, key), found) for key, found in self._sources.items()]
            for module, name, _found in places:  # all at once, or the heap would be left full of holes
                reading.free(module, name)
            for place in logging.tqdm(places, desc="Loading quantised weights", disable=not places):
                reading.read(*place, self._files, request.stored)  # type: ignore[call-arg]
        finally:
            self._forget()
        _set_config(model, request.stored)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor] | None, dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
            return None, {}
        return saving.state_dict(model, self.quantization_config.stored) | self._cache_scales, {}

    def _dequantize(self, model: Any, dtype: Any = None) -> Any:
        for holder in dict.fromkeys(exporting.holders_in(model).values()):
            holders.release(holder, dtype)
        return model

    def remove_quantization_config(self, model: Any) -> None:
        conversions = getattr(model, "_weight_conversions", None)
        super().remove_quantization_config(model)  # type: ignore[no-untyped-call]
        model._weight_conversions = conversions  # which are the model's own

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def _set_config(model: Any, stored: Config | None) -> None:
    """As save_pretrained is to write it."""
    vars(model.config).pop("quantization_config", None)
    if stored is not None:
        model.config.quantization_config = dict(stored)


def attach(model: Any) -> bool:
    """To a model that was quantised after it was loaded. False if it is not one of transformers'."""
    if not isinstance(model, PreTrainedModel):
        return False
    stored = saving.plan_standard(model)
    vars(model)["hf_quantizer"] = Quantizer(Request(stored))
    _set_config(model, stored)
    return True
