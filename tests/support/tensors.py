"""Operands laid out to expose faults, and the reference that results are held to."""

import ctypes
import mmap
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from amdkern import _C

from buildlib import tables

HALF_TYPES = (torch.bfloat16, torch.float16)
FILLER = -77
_libc = ctypes.CDLL(None)


def _filler(dtype):
    return torch.nan if dtype.is_floating_point else FILLER


@dataclass(frozen=True)
class Backend:
    name: str  # the target
    device: str  # where torch keeps the operands
    platform: str  # what runs them

    @property
    def is_gpu(self):
        return self.platform != "cpu"

    @property
    def is_simulated(self):
        return self.is_gpu and self.device == "cpu"

    @property
    def dtypes(self):
        return HALF_TYPES if self.is_gpu else (*HALF_TYPES, torch.float32)

    @property
    def tiles(self):
        return tables.tiles(next(target for target in tables.targets() if target.name == self.name))

    def variants(self, fixture):
        if not self.is_gpu:
            return tuple({_C.cpu()[0]: None, "portable": None})
        return {
            "variant": _C.wvsplitk_variants(),
            "dense_variant": [f"tile_{tile}" for tile in self.tiles],
            "conv_variant": [*(f"uniform_{tile}" for tile in self.tiles), "mixed_128x128"],
        }[fixture]

    def storage(self, count, dtype):
        """Uninitialised and 16-byte aligned. On the host, a guard page follows it within 15 bytes."""
        if self.device != "cpu":
            return torch.empty(count, dtype=dtype, device=self.device)
        size = -(-max(count, 1) * dtype.itemsize // 16) * 16
        usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        no_reserve = 0x4000  # so that a sparse mapping may exceed the machine's memory
        memory = mmap.mmap(-1, usable + mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
        guard = ctypes.addressof(ctypes.c_char.from_buffer(memory, usable))
        assert _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        return torch.frombuffer(memory, dtype=dtype, count=size // dtype.itemsize, offset=usable - size)

    def blank(self, shape, dtype, strides=None, offset=0):
        """A view of NaNs, in a storage of NaNs that ends where the view does. Integers have FILLER."""
        strides = strides or torch.empty(shape, device="meta").stride()
        extent = (
            offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        )
        return self.storage(extent, dtype).fill_(_filler(dtype)).as_strided(shape, strides, offset)

    def place(self, values, strides=None, offset=0):
        return self.blank(values.shape, values.dtype, strides, offset).copy_(values)

    def place_aligned(self, values):
        """A matrix whose rows are 16-byte aligned and have NaNs between them."""
        return self.place(values, (values.shape[1] // 8 * 8 + 8, 1))

    def scattered(self, rng, values):
        """With random strides, which half the time suit the tiles' loads."""
        return self.place(values, random_strides(rng, values.shape, rng.random() < 0.5))

    def normal(self, *shape, dtype=torch.bfloat16):
        return self.place(torch.randn(shape).to(dtype))


def tile_of(backend, variant):
    """The rows, columns and stages of a variant of the tile engine. On the CPU, two panels each way."""
    if not backend.is_gpu:
        return 32, 12, 4
    tile = backend.tiles[variant.split("_")[1]]
    return int(tile["TILE_M"]), int(tile["TILE_N"]), int(tile["STAGES"])


def random_strides(rng, shape, aligned):
    order = list(reversed(range(len(shape))))
    if not aligned:
        rng.shuffle(order)
    strides, step = [0] * len(shape), 1 if aligned else rng.choice([1, 1, 2, 3])
    for axis in order:
        strides[axis] = step
        step = step * max(shape[axis], 1) + rng.choice([0, 0, 1, 9])
        step += -step % 8 if aligned else 0
    return strides


def integers(*shape, dtype):
    """Small enough that every sum is exact in fp32, in any order."""
    return torch.randint(-4, 5, torch.empty(*shape, device="meta").shape).to(dtype)


def reference(x, weight, bias=None):
    product = F.linear(x.detach().cpu().double(), weight.detach().cpu().double())
    return product if bias is None else product + bias.detach().cpu().double()


def assert_exact(result, x, weight, bias=None):
    wanted = reference(x, weight, bias).to(result.dtype)
    torch.testing.assert_close(result.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


def assert_close(result, x, weight, bias=None):
    magnitudes = reference(x.abs(), weight.abs(), None if bias is None else bias.abs())
    assert_near(result, reference(x, weight, bias), magnitudes)


def assert_near(result, wanted, magnitudes):
    """Allows one rounding to the result's type, and 16 fp32 roundings of the sum of magnitudes."""
    limits = torch.finfo(result.dtype)
    allowed = wanted.abs().clamp(min=limits.tiny) * limits.eps / 2 + magnitudes * 2**-20
    assert result.shape == wanted.shape
    wrong = ~((result.detach().cpu().double() - wanted).abs() <= allowed)
    assert not wrong.any(), (
        f"{int(wrong.sum())} of {wrong.numel()} wrong, first at {wrong.nonzero()[0].tolist()}"
    )


def assert_nothing_else_written(out):
    """That all of a blank()'s storage outside the view is still NaN."""
    whole = torch.empty(0, dtype=out.dtype, device=out.device).set_(out.untyped_storage()).clone()
    whole.as_strided(out.shape, out.stride(), out.storage_offset()).fill_(_filler(out.dtype))
    assert (whole.isnan() if out.is_floating_point() else whole == FILLER).all()
