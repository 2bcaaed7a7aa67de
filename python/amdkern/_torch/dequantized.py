"""What a model's own code finds in the place of a weight that has been quantised."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

_GETTERS = (
    "shape",
    "dtype",
    "device",
    "ndim",
    "layout",
    "requires_grad",
    "grad",
    "grad_fn",
    "is_leaf",
    "itemsize",
    "is_cuda",
    "is_cpu",
    "is_meta",
    "is_nested",
    "is_sparse",
    "is_quantized",
)
_METHODS = (
    "size",
    "dim",
    "numel",
    "stride",
    "element_size",
    "is_floating_point",
    "is_contiguous",
    "__len__",
    "__hash__",
    "requires_grad_",
)
_DESCRIBING = {
    *(getattr(Tensor, name).__get__ for name in _GETTERS),
    *(getattr(Tensor, name) for name in _METHODS),
}
_ALIASING = {Tensor.data.__get__, Tensor.detach}  # type: ignore[attr-defined]
_TRANSPOSING = {Tensor.T.__get__, Tensor.mT.__get__, Tensor.t, torch.t}  # type: ignore[attr-defined]
_MULTIPLYING = {Tensor.__matmul__, Tensor.matmul, torch.matmul}
_WRITING = ("__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__")


def _writes(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    name = getattr(func, "__name__", "")
    is_in_place = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    written = (args or (kwargs.get("tensor"),))[0] if is_in_place else kwargs.get("out")
    return isinstance(written, Dequantized)


class Dequantized(Tensor):
    """It has the shape and the type that the weight had, and no memory. Its values are made for each use."""

    _is_hf_initialized = True  # or transformers would fill it with random numbers
    _holder: Any
    _weight_name: str
    _is_transposed: bool  # from [..., N, K]

    @staticmethod
    def __new__(cls: Any, holder: Any, name: str, is_transposed: bool) -> "Dequantized":
        *experts, rows, k = holder.shape_of(name)
        shape = (*experts, k, rows) if is_transposed else (*experts, rows, k)
        device = holder.quantized(name).data.device
        made: Dequantized = Tensor._make_wrapper_subclass(
            cls, shape, dtype=holder.weight_dtype, device=device
        )
        made._holder, made._weight_name, made._is_transposed = holder, name, is_transposed
        return made

    def _values(self, expert: int | None = None) -> Tensor:
        values: Tensor = self._holder.values_of(self._weight_name, expert)
        return values.mT if self._is_transposed else values

    def _as_product(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """None unless it is one that the codes can take."""
        is_linear = func is F.linear and not self._is_transposed
        if (
            self.ndim != 2
            or args[1] is not self
            or isinstance(args[0], Dequantized)
            or kwargs.keys() - {"bias"}
        ):
            return None
        if is_linear or (func in _MULTIPLYING and self._is_transposed):
            return self._holder.multiply(args[0], args[2] if len(args) > 2 else kwargs.get("bias"))
        return None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        if func in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if _writes(func, args, kwargs):
            raise RuntimeError(
                "a quantised weight cannot be changed. Dequantise the model first, with model.dequantize() "
                "in transformers; or make the change, such as merging a LoRA, before it is quantised"
            )
        if isinstance(first, cls):
            if func in _ALIASING:
                return first
            if func in _TRANSPOSING and first.ndim == 2:
                return cls(first._holder, first._weight_name, not first._is_transposed)
            if func is Tensor.__getitem__ and first.ndim == 3 and _is_index(args[1]):
                return first._values(operator.index(args[1]))
        if (
            len(args) > 1
            and isinstance(args[1], cls)
            and (product := args[1]._as_product(func, args, kwargs)) is not None
        ):
            return product
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs or {}))
        return func(*args, **kwargs)


def _is_index(index: Any) -> bool:
    if isinstance(index, Tensor):
        return index.dim() == 0 and index.dtype in (torch.int32, torch.int64)
    return type(index) is int
