"""What DLPack leaves to each tensor library: allocating, the current stream, and lazy views.

The binding calls these methods. No library is imported here: one whose tensor has come is already loaded.
"""

import sys
from functools import lru_cache
from typing import Any

from amdkern._api.layouts import gives_channels_last, strides_of

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED, _DLPACK_ROCM = 2, 13, 10
_CUDA_DEFAULT_STREAM = 1  # as DLPack spells it; ROCm's is 0

# DLPack's code, bits and lanes for the types that torch can export only from 2.9 on.
_NARROW_TYPES = {
    "float8_e4m3fn": (10, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
}

_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}

# A meta tensor's storage, its offset there in bytes, its DLPack type, its shape and its strides.
Described = tuple[int, int, tuple[int, int, int], tuple[int, ...], tuple[int, ...]]

# The tensor to export; the bytes of memory from its first element on, if known; whether autograd watches it.
Admitted = tuple[Any, int | None, bool]


class Library:
    """Any DLPack producer. It is told the call's stream, and orders its own work before it."""

    def readable(self, tensor: Any) -> Admitted:
        return tensor, None, False

    def writable(self, tensor: Any) -> Admitted:
        return self.readable(tensor)

    def note_written(self, tensor: Any) -> None:
        pass

    def diagnose(self, tensor: Any) -> Exception | None:
        """After a failed export: a clearer reason than the library's own, if there is one."""
        return None

    def describe_meta(self, tensor: Any) -> Described | None:
        """None for a tensor that has memory."""
        return None

    def gives_channels_last(self, input: Any, weight: Any, rank: int) -> bool | None:
        """For a convolution whose input could have either layout. None leaves it to the weight's strides."""
        return None

    def stream(self, tensor: Any) -> int | None:
        """None leaves it to DLPack's exchange table, or else to the default stream."""
        return None

    def export(self, tensor: Any, stream: int | None) -> Any:
        kind, _ = tensor.__dlpack_device__()
        options = {}
        if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED):
            options["stream"] = stream or _CUDA_DEFAULT_STREAM
        elif kind == _DLPACK_ROCM:
            options["stream"] = stream or 0
        try:
            return tensor.__dlpack__(max_version=(1, 2), **options)
        except TypeError:  # from before DLPack 1.0
            return tensor.__dlpack__(**options)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, innermost: int | None) -> Any:
        """None leaves it to DLPack's exchange table, whose tensors are row-major despite `innermost`."""
        return None

    def scratch(self, like: Any, size: int, stream: int | None) -> Any:
        """Bytes that `stream` may go on using after they are freed. None leaves it to the exchange table."""
        return None


def _empty_array(module: Any, shape: tuple[int, ...], dtype: Any, innermost: int | None) -> Any:
    if innermost is None:
        return module.empty(shape, dtype)
    stored = (*shape[:innermost], *shape[innermost + 1 :], shape[innermost])
    return module.moveaxis(module.empty(stored, dtype), -1, innermost)


class NumPy(Library):
    def readable(self, tensor: Any) -> Admitted:
        if hasattr(tensor, "mask"):
            raise TypeError("a masked array would be read without its mask")
        return tensor, None, False

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, innermost: int | None) -> Any:
        if dtype == "bfloat16":
            raise TypeError("out_dtype is bfloat16, but a NumPy result must be float16 or float32")
        if dtype.startswith("float8"):
            raise TypeError(f"the result would be {dtype}, which NumPy lacks; it can hold only mxfp4")
        return _empty_array(sys.modules["numpy"], shape, dtype, innermost)

    def scratch(self, like: Any, size: int, stream: int | None) -> Any:
        return sys.modules["numpy"].empty(size, "uint8")


class CuPy(Library):
    def __init__(self) -> None:
        self._cupy: Any = sys.modules["cupy"]

    def stream(self, tensor: Any) -> int:
        handle: int = self._cupy.cuda.get_current_stream(tensor.device.id).ptr
        return handle

    def export(self, tensor: Any, stream: int | None) -> Any:
        with tensor.device:  # CuPy orders the current device's stream before the call's
            return super().export(tensor, self.stream(tensor) if stream is None else stream)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, innermost: int | None) -> Any:
        kind = getattr(self._cupy, dtype, None) or getattr(sys.modules.get("ml_dtypes"), dtype, None)
        if kind is None or dtype.startswith("float8"):
            advice = "; import ml_dtypes, or pass another out_dtype" if dtype == "bfloat16" else ""
            raise TypeError(f"the result would be {dtype}, which CuPy lacks{advice}")
        with like.device:
            return _empty_array(self._cupy, shape, kind, innermost)

    def scratch(self, like: Any, size: int, stream: int | None) -> Any:
        """None on another stream, to whose work CuPy's pool would be blind."""
        with like.device:
            return self._cupy.empty(size, "uint8") if stream == self.stream(like) else None


def _dlpack_type(dtype: Any) -> tuple[int, int, int]:
    name, bits = dtype_name(dtype), 8 * dtype.itemsize
    if name in _NARROW_TYPES:
        return _NARROW_TYPES[name]
    if (code := _TYPE_CODES.get(name.removesuffix(str(bits)))) is None:
        raise TypeError(f"a meta tensor is {name}, which no operation takes")
    return code, bits, 1


class Torch(Library):
    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]
        # The public way builds a Stream object, which costs more than the rest of a call.
        self._raw_stream = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        self._forward_ad = self._torch.autograd.forward_ad

    def readable(self, tensor: Any) -> Admitted:
        is_watched = tensor.requires_grad and self._torch.is_grad_enabled()
        if self._forward_ad._current_level >= 0:
            is_watched = is_watched or self._forward_ad.unpack_dual(tensor).tangent is not None
        # DLPack would drop a sign, or point at no memory.
        if tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor():
            tensor = tensor.clone()
        room, offset = tensor.untyped_storage().nbytes(), tensor.storage_offset()
        if not room and tensor.numel():
            raise ValueError("its storage has been freed")
        return tensor, room - offset * tensor.itemsize if offset else room, is_watched

    def writable(self, tensor: Any) -> Admitted:
        admitted = self.readable(tensor)
        if admitted[0] is not tensor:
            raise ValueError("it is a lazily negated or conjugated view, or a tensor of zeros with no memory")
        if admitted[2] and tensor.requires_grad and (tensor._base if tensor._is_view() else tensor).is_leaf:
            raise ValueError("it requires grad and is a leaf, which autograd cannot let change")
        return admitted

    def gives_channels_last(self, input: Any, weight: Any, rank: int) -> bool | None:
        return gives_channels_last(input, weight, rank) if isinstance(weight, self._torch.Tensor) else None

    def describe_meta(self, tensor: Any) -> Described | None:
        if not tensor.is_meta:
            return None
        storage, offset = tensor.untyped_storage()._cdata, tensor.storage_offset() * tensor.itemsize
        return storage, offset, _dlpack_type(tensor.dtype), tuple(tensor.shape), tensor.stride()

    def diagnose(self, tensor: Any) -> Exception | None:
        if tensor.is_meta:
            return ValueError("it is on the meta device, which holds no data")
        if tensor.is_nested or tensor.layout is not self._torch.strided:
            return TypeError("it is sparse or nested, but must be dense")
        return None

    def _refuse_tracers(self) -> None:
        """They would record the result's allocation and miss the kernel that fills it."""
        core = self._torch._C
        if core._is_tracing() or (
            core._len_torch_dispatch_stack() and core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY)
        ):
            raise RuntimeError(
                "torch cannot trace an amdkern operation; use torch.ops.amdkern, amdkern.linear or amdkern.nn"
            )

    def note_written(self, tensor: Any) -> None:
        self._refuse_tracers()
        # So that a backward pass that saved the old values fails, and does not use the new ones.
        self._torch._C._increment_version((tensor,))

    def stream(self, tensor: Any) -> int:
        # Not from DLPack's exchange table, whose answer has been wrong on ROCm builds.
        index = tensor.get_device()
        handle: int = (
            self._raw_stream(index)
            if self._raw_stream
            else self._torch.cuda.current_stream(index).cuda_stream
        )
        return handle

    def export(self, tensor: Any, stream: int | None) -> Any:
        if tensor.itemsize == 1 and (real_type := _NARROW_TYPES.get(dtype_name(tensor.dtype))):
            return self.export(tensor.detach().view(self._torch.uint8), stream), real_type
        if stream is not None and tensor.is_cuda and stream != self.stream(tensor):
            return super().export(tensor.detach(), stream)
        return self._torch.utils.dlpack.to_dlpack(tensor.detach())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, innermost: int | None) -> Any:
        self._refuse_tracers()
        if innermost is None:  # a tuple takes longer to parse
            return like.new_empty(*shape or [()], dtype=getattr(self._torch, dtype))
        return like.new_empty_strided(shape, strides_of(shape, innermost), dtype=getattr(self._torch, dtype))

    def scratch(self, like: Any, size: int, stream: int | None) -> Any:
        torch = self._torch
        if not like.is_cuda or stream == self.stream(like):
            return like.new_empty(size, dtype=torch.uint8)
        # torch hands freed memory straight to other work on the stream that it was allocated for.
        named = (
            torch.cuda.ExternalStream(stream, like.device)
            if stream
            else torch.cuda.default_stream(like.device)
        )
        with torch.cuda.stream(named):
            return like.new_empty(size, dtype=torch.uint8)


def _is_from(kind: type, module: str, base: str) -> bool:
    loaded = getattr(sys.modules.get(module), base, None)
    return loaded is not None and issubclass(kind, loaded)


def speaks_torch(kind: type) -> bool:
    """A torch tensor, or something that stands in for one, such as a tracer's proxy.

    torch 2.11's compiler can follow only the first test.
    """
    return _is_from(kind, "torch", "Tensor") or hasattr(kind, "__torch_function__")


def library_of(kind: type, argument: str) -> Library:
    if _is_from(kind, "torch", "Tensor"):
        if kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:  # type: ignore[attr-defined]
            raise TypeError(
                f"{argument} is a {kind.__name__}, which wraps its data, but must be a plain tensor"
            )
        return Torch()
    if _is_from(kind, "numpy", "ndarray"):
        return NumPy()
    if _is_from(kind, "cupy", "ndarray"):
        return CuPy()
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__dlpack_c_exchange_api__"):
        return Library()
    raise TypeError(f"{argument} is an object of type {kind.__name__}, but must be a tensor with __dlpack__")


def dtype_name(dtype: Any) -> str:
    """The name of torch.float16, numpy.float16, numpy.dtype("float16") or "float16"."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def default_dtype_name(tensor: Any) -> str | None:
    """For a result whose operands are all quantised. None stands for bfloat16."""
    return "float32" if _lacks_bfloat16(tensor.__class__, "ml_dtypes" in sys.modules) else None


@lru_cache(maxsize=64)
def _lacks_bfloat16(kind: type, has_ml_dtypes: bool) -> bool:
    return _is_from(kind, "numpy", "ndarray") or (_is_from(kind, "cupy", "ndarray") and not has_ml_dtypes)


def optional_dtype_name(dtype: Any) -> str | None:
    return None if dtype is None else dtype_name(dtype)
