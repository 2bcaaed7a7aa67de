"""What amdkern adds to one of vLLM's quantised methods. That still loads and shards the parameters."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.logger import init_logger
from vllm.model_executor.layers.fused_moe.oracle.unquantized import (
    UnquantizedMoeBackend,
    make_unquantized_moe_kernel,
)
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.quantization.online.requantization import skip_checkpoint_backend_selection

from amdkern._api.libraries import dtype_name
from amdkern._torch import gate, verdicts
from amdkern._torch.weights import Weight
from amdkern._vllm import parameters
from amdkern._vllm.experts import QuantizedExperts

logger = init_logger("vllm.amdkern")

REFUSALS = ValueError, RuntimeError, AssertionError  # by which vLLM says that it has no kernel
_RIVALS_TOLERANCE = 2**-2  # vLLM's kernel may round the activations to four bits

needs_no_kernel = ContextVar("needs_no_kernel", default=False)


@contextmanager
def with_no_kernel() -> Iterator[None]:
    token = needs_no_kernel.set(True)
    try:
        with skip_checkpoint_backend_selection():
            yield
    finally:
        needs_no_kernel.reset(token)


def scheme_of(method: Any, layer: Any) -> Any:
    """What knows the layer's layout and its kernel."""
    return (
        layer.scheme
        if type(method).__name__ in ("CompressedTensorsLinearMethod", "QuarkLinearMethod")
        else method
    )


def _emulates(scheme: Any) -> bool:
    """Whether vLLM would dequantise the weights to multiply them."""
    names = [
        getattr(each, "__name__", None) or getattr(each, "_name_", None) or type(each).__name__
        for each in vars(scheme).values()
    ]
    is_int4 = type(scheme).__name__ in ("CompressedTensorsWNA16", "AutoGPTQLinearMethod")
    return any("emulation" in name.lower() or name == "TorchW8A16Fp8LinearKernel" for name in names) or (
        envs.VLLM_BATCH_INVARIANT and is_int4 and getattr(scheme, "kernel", None) is None
    )


class _Method(ABC):
    """vLLM's loaders know a method by the name of its class, which therefore stays."""

    theirs: type
    refusal: BaseException | None = None
    _weights: tuple[Weight, ...] = ()
    _is_timed = False  # so that vLLM serves it, and amdkern.tune sees both

    @abstractmethod
    def _read(self, layer: Any, tensors: dict[str, Tensor]) -> tuple[Weight, ...]: ...

    @abstractmethod
    def _start(self, layer: Any) -> None: ...

    def _create(self, layer: Any, *args: Any, **kwargs: Any) -> None:
        before, create = dict(layer._parameters), partial(super().create_weights, layer, *args, **kwargs)  # type: ignore[misc]
        if not self.refusal:
            try:
                return create()  # type: ignore[no-any-return]
            except REFUSALS as refusal:
                self.refusal, layer._parameters = refusal.with_traceback(None), before
        with with_no_kernel():
            create()

    def _why_ours(self, layer: Any, device: torch.device) -> str | None:
        if self.refusal:
            return "vLLM has no kernel for them"
        if _emulates(scheme_of(self, layer)):
            return "vLLM would emulate them"
        times = verdicts.times_of(verdicts.target_of(device), self._name).values()
        wins = all(each["amdkern"] <= each["rival"] and not each.get("differs") for each in times)
        return "the tuning file says that it is faster" if times and wins else None

    def create_weights(self, layer: Any, *args: Any, **kwargs: Any) -> None:
        before = set(layer._parameters)
        self._create(layer, *args, **kwargs)
        made = {
            name: each for name, each in layer._parameters.items() if name not in before and each is not None
        }
        self._made, self._kind = list(made), type(scheme_of(self, layer)).__name__
        shapes = (
            f"{name}={dtype_name(each.dtype)}[{verdicts.sizes_text(each.shape)}]"
            for name, each in made.items()
        )
        self._name = f"vLLM {self._kind} {dtype_name(layer.params_dtype)} {' '.join(shapes)}"
        self._reason = self._why_ours(layer, next(iter(made.values())).device)
        if self._reason:
            vars(layer).pop("_input_quant_key", None)  # or the layer before it would quantise its input
        elif verdicts.recorder:
            self._is_timed = True
        else:
            self.__class__ = self.theirs

    def _hand_back(self, layer: Any, failure: Exception) -> None:
        if self.refusal:
            raise ValueError(
                f"amdkern cannot read a layer of {self._kind}, as {failure}; and vLLM: {self.refusal}"
            ) from None
        logger.info_once("amdkern leaves layers of %s to vLLM: %s", self._kind, str(failure))
        self.__class__ = self.theirs
        self.process_weights_after_loading(layer)

    def process_weights_after_loading(self, layer: Any) -> None:
        stored = {name: getattr(layer, name).data for name in self._made}
        if self._weights and not any(each.numel() for each in stored.values()):  # vLLM may ask twice
            return
        try:
            weights = self._read(layer, copy.deepcopy(stored) if self._is_timed else stored)
        except (ValueError, TypeError) as failure:
            return self._hand_back(layer, failure)
        for old, new in zip(self._weights, weights, strict=False):  # which a graph has the addresses of
            for to, source in zip(old, new, strict=True):
                if isinstance(to, Tensor) and isinstance(source, Tensor):
                    to.copy_(source)
        self._weights = self._weights or weights
        if self._is_timed:
            super().process_weights_after_loading(layer)  # type: ignore[misc]
        else:
            logger.info_once("amdkern serves layers of %s: %s", self._kind, self._reason)
            self._free(layer)
        self._start(layer)

    def _free(self, layer: Any) -> None:
        """What has been copied."""
        held = {each.data_ptr() for weight in self._weights for each in weight if isinstance(each, Tensor)}
        for name in self._made:
            parameter = getattr(layer, name)
            if not name.endswith("bias") and parameter.data_ptr() not in held:
                parameter.data = parameter.data.new_empty(0)

    def _record(self, operands: tuple[Any, ...], ours: Any, rival: Any) -> None:
        if verdicts.recorder and not torch.compiler.is_compiling():
            tokens = operands[0].numel() // operands[0].shape[-1]
            verdicts.recorder(
                verdicts.Contest(self._name, tokens, operands, ours, rival, tolerance=_RIVALS_TOLERANCE)
            )


class LinearMethod(_Method):
    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self._sizes = list(output_partition_sizes), input_size_per_partition
        sizes = {
            "input_size_per_partition": input_size_per_partition,
            "output_partition_sizes": output_partition_sizes,
        }
        super().create_weights(
            layer, *(sizes.values() if args else ()), *args, **({} if args else sizes), **kwargs
        )

    def _read(self, layer: Any, tensors: dict[str, Tensor]) -> tuple[Weight, ...]:
        if getattr(layer, "is_bmm", False) or getattr(layer, "_retain_weight_for_gather", False):
            raise ValueError("the model reads the weight itself")
        config = parameters.config_of(scheme_of(self, layer), layer)
        return (parameters.checked(parameters.matrix(tensors, config, *self._sizes)),)

    def _start(self, layer: Any) -> None:
        if not self._is_timed:
            self.use_marlin = True  # which makes vLLM's MLA ask apply() for the weight's values

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        if not self._is_timed:
            return gate.quant_linear(x, self._weights[0], None if bias is None else bias.data)
        theirs = super().apply  # type: ignore[misc]
        if isinstance(x, Tensor):  # and not one that the layer before has quantised
            self._record(
                (x, self._weights[0], bias, layer),
                lambda x, weight, bias, _, **options: gate.by_amdkern(x, weight, bias, **options),
                lambda x, _, bias, layer: theirs(layer, x, bias),
            )
        return theirs(layer, x, bias)


class ExpertsMethod(_Method):
    moe: Any
    moe_kernel: Any
    is_monolithic = False
    _kernel: Any = None

    def _read(self, layer: Any, tensors: dict[str, Tensor]) -> tuple[Weight, ...]:
        if unknown := [name for name in tensors if not name.startswith(("w13_", "w2_"))]:
            raise ValueError(f"it does not know what {unknown[0]} means")
        config, hidden, inner = (
            parameters.config_of(self, layer),
            self.moe.hidden_dim,
            self.moe.intermediate_size_per_partition,
        )
        sides = {"w13_": ([inner] * (1 + self.moe.is_act_and_mul), hidden), "w2_": ([hidden], inner)}
        return tuple(
            parameters.checked(
                parameters.experts(
                    {
                        name.removeprefix(prefix): each
                        for name, each in tensors.items()
                        if name.startswith(prefix)
                    },
                    config,
                    *sizes,
                )
            )
            for prefix, sizes in sides.items()
        )

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        """To vLLM, a layer whose tokens stay in 16 bits is an unquantised one."""
        if self._is_timed:
            return super().get_fused_moe_quant_config(layer)  # type: ignore[misc]
        return UnquantizedFusedMoEMethod.get_fused_moe_quant_config(self, layer)

    def _start(self, layer: Any) -> None:
        if self._kernel is None:
            config = UnquantizedFusedMoEMethod.get_fused_moe_quant_config(self, layer)
            tables = layer._expert_routing_tables()
            self._kernel = make_unquantized_moe_kernel(
                config, self.moe, UnquantizedMoeBackend.TRITON, QuantizedExperts, tables
            )
            self._kernel.fused_experts.quantized = self._weights
        if not self._is_timed:
            self.moe_kernel, self.moe_quant_config = self._kernel, self._kernel.fused_experts.quant_config

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Any,
    ) -> Any:
        if not self._is_timed:
            return self._kernel.apply(
                hidden_states=x,
                w1=self._weights[0].data,
                w2=self._weights[1].data,
                topk_weights=topk_weights,
                topk_ids=topk_ids,
                activation=layer.activation,
                apply_router_weight_on_input=layer.apply_router_weight_on_input,
                global_num_experts=layer.global_num_experts,
                expert_map=layer.expert_map,
                shared_experts=shared_experts,
                shared_experts_input=shared_experts_input,
            )
        theirs = super().apply  # type: ignore[misc]
        compute = self._kernel.fused_experts.compute
        weighs_input = {"apply_router_weight_on_input": layer.apply_router_weight_on_input}
        self._record(
            (x, topk_weights, topk_ids),
            lambda x, *routes, **options: compute(
                layer.activation, layer.expert_map, x, *self._weights, *routes, **weighs_input, **options
            ),
            lambda *routed: theirs(layer, *routed, None, None),
        )
        return theirs(layer, x, topk_weights, topk_ids, shared_experts, shared_experts_input)


@cache
def extended(ours: Any, theirs: Any) -> type:
    return type(theirs.__name__, (ours, theirs), {"theirs": theirs})
