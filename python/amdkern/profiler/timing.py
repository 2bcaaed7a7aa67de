"""Timers, and the ceilings of a device."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from amdkern.profiler.case import Call

MODES = ("graph", "eager", "host")


class Timer:
    """Runs calls back to back, and keeps the results of the last run.

    "graph" replays a graph of them, and "eager" launches each from Python; both take the GPU's time. "host"
    takes the time until the last call returns, which is all that a CPU has.
    """

    def __init__(self, calls: Sequence[Call], mode: str, device: torch.device) -> None:
        self._calls, self._is_gpu = calls, device.type == "cuda"
        self._mode = mode if self._is_gpu else "host"
        self.results: list[Any] = []
        calls[0]()  # loads kernels, and lets the vendor's library choose its own
        if self._mode == "graph":
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._launch()

    def _launch(self) -> None:
        self.results.clear()
        self.results += [call() for call in self._calls]

    def _gpu_microseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        run = self._graph.replay if self._mode == "graph" else self._launch
        run()  # keeps the GPU busy while the host queues what is timed
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    def _host_microseconds(self) -> float:
        self.results.clear()
        if self._is_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        self._launch()
        return (time.perf_counter() - start) * 1e6

    def sample(self) -> float:
        """Microseconds for each call."""
        return (self._host_microseconds() if self._mode == "host" else self._gpu_microseconds()) / len(
            self._calls
        )


def medians(timers: Sequence[Timer], warmup: int, repeats: int) -> list[float]:
    """The timers take turns, so that a drift in clocks or load hits all alike."""
    samples = [[timer.sample() for timer in timers] for _ in range(warmup + repeats)][warmup:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


@dataclass(frozen=True)
class Ceilings:
    gb_per_s: float
    tflop_per_s: float

    def floor(self, moved_bytes: int, flops: int) -> float:
        """In microseconds."""
        return max(moved_bytes / self.gb_per_s / 1e3, flops / self.tflop_per_s / 1e6)


def _best_microseconds(call: Call, device: torch.device) -> float:
    timer = Timer([call], "eager", device)
    return min(timer.sample() for _ in range(4))


def measure_bandwidth(device: torch.device) -> float:
    """GB/s of torch's copy, read and written."""
    source = torch.ones(1 << (27 if device.type == "cuda" else 25), device=device)
    return (
        2 * source.nbytes / _best_microseconds(partial(torch.empty_like(source).copy_, source), device) / 1e3
    )


def measure_rate(device: torch.device) -> float:
    """TFLOP/s of torch's matrix product: in bf16, or in fp32 on the CPU."""
    side, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (1024, torch.float32)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / _best_microseconds(partial(torch.mm, matrix, matrix.T), device) / 1e6
