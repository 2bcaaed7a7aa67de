"""A DLPack producer that is no known library, and can export what torch and NumPy never would."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

CPU, CUDA, PINNED, OPENCL, ROCM, ROCM_PINNED = 1, 2, 3, 4, 10, 11
READ_ONLY, COPIED = 1, 2
_TYPES = {
    "uint8": (1, 8),
    "float16": (2, 16),
    "float32": (2, 32),
    "bfloat16": (4, 16),
    "int32": (0, 32),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
}
_Deleter = ctypes.CFUNCTYPE(None, c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


def _array(values):
    return None if values is None else (c_int64 * len(values))(*values)


def _describe(owner):
    if hasattr(owner, "data_ptr"):
        device = (CUDA, owner.device.index) if owner.is_cuda else (CPU, 0)
        return {"data": owner.data_ptr(), "strides": owner.stride(), "device": device}
    return {
        "data": owner.ctypes.data,
        "strides": [step // owner.itemsize for step in owner.strides],
        "device": (CPU, 0),
    }


class Foreign:
    """A torch or NumPy tensor's memory, with any of data, shape, strides, device and byte_offset replaced."""

    def __init__(self, owner, *, legacy=False, flags=0, major=1, **changes):
        fields = {**_describe(owner), "shape": owner.shape, "byte_offset": 0, **changes}
        self.owner, self.legacy, self.device = owner, legacy, fields["device"]
        self.exports = self.deletions = 0
        self.stream = None
        tensor = _Tensor(
            fields["data"],
            self.device,
            len(fields["shape"]),
            *_TYPES[str(owner.dtype).removeprefix("torch.")],
            1,
            _array(fields["shape"]),
            _array(fields["strides"]),
            fields["byte_offset"],
        )
        deleter = _Deleter(self._delete)
        self._managed = (
            _Legacy(tensor, None, deleter) if legacy else _Versioned((major, 0), None, deleter, flags, tensor)
        )

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **newer):
        if self.legacy and newer:
            raise TypeError("unexpected keyword argument")
        self.exports += 1
        self.stream = stream
        return _new_capsule(
            ctypes.addressof(self._managed), b"dltensor" if self.legacy else b"dltensor_versioned", None
        )


_allocated = {}


@ctypes.PYFUNCTYPE(
    c_int32,
    POINTER(_Tensor),
    POINTER(c_void_p),
    c_void_p,
    ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p),
)
def _allocate(prototype, out, context, set_error):
    shape = prototype[0].shape[: prototype[0].ndim]
    if np.prod(shape) > 2**30:
        set_error(context, b"Full", b"no room")
        return -1
    made = Exchanging(np.empty(shape, f"float{prototype[0].bits}"), device=tuple(prototype[0].device))
    out[0] = ctypes.addressof(made._managed)
    _allocated[out[0]] = made
    return 0


@ctypes.PYFUNCTYPE(c_int32, ctypes.py_object, POINTER(c_void_p))
def _from_object(tensor, out):
    tensor.exports += 1
    out[0] = ctypes.addressof(tensor._managed)
    return 0


@ctypes.PYFUNCTYPE(c_int32, c_void_p, POINTER(c_void_p))
def _to_object(managed, out):
    made = _allocated.pop(managed)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))
    out[0] = id(made)
    return 0


@ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def _current_stream(device_type, index, out):
    out[0] = Exchanging.CURRENT_STREAM
    return 0


_TABLE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name
_VERSION_1_2 = 2 << 32 | 1
_functions = (_allocate, _from_object, _to_object, None, _current_stream)  # the fourth is optional
_table = (c_void_p * 7)(_VERSION_1_2, None, *(ctypes.cast(function, c_void_p) for function in _functions))


class Exchanging(Foreign):
    """The same, with DLPack's C exchange table."""

    CURRENT_STREAM = 0x4560
    __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_table), _TABLE_NAME, None)
