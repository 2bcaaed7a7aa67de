"""Each operation against torch, on the profiler's suites."""

from collections.abc import Callable
from functools import partial

import amdkern
import pytest
import torch
import torch.nn.functional as F
from amdkern.profiler import timing
from amdkern.profiler.case import Case
from amdkern.profiler.suites import SUITES
from amdkern.profiler.trial import Settings, Trial
from pytest_benchmark.fixture import BenchmarkFixture


@pytest.fixture(scope="session")
def ceilings(device: torch.device) -> timing.Ceilings:
    return timing.Ceilings(timing.measure_bandwidth(device), timing.measure_rate(device))


@pytest.mark.parametrize(
    ("suite", "case"),
    [pytest.param(suite, case, id=f"{suite}: {case}") for suite, cases in SUITES.items() for case in cases],
)
def test_suite(
    benchmark: BenchmarkFixture,
    race: Callable,
    device: torch.device,
    ceilings: timing.Ceilings,
    suite: str,
    case: Case,
) -> None:
    if (device.type == "cpu") != (suite == "cpu"):
        pytest.skip("the suite is for another kind of device")
    trial = Trial(case, Settings(device))
    ours = trial.timer()
    race(ours, trial.peer_timer())
    assert trial.check(ours) is None
    floor = ceilings.floor(trial.moved_bytes, trial.flops)
    benchmark.extra_info.update(case=str(case), flops=trial.flops, bytes=trial.moved_bytes, floor=floor)


@pytest.mark.parametrize(
    ("call", "tokens"),
    [
        ("wvsplitk_gemm with out=", 1),
        ("wvsplitk_gemm with out=", 64),
        ("wvsplitk_gemm", 1),
        ("linear", 1),
        ("nn.Linear", 1),
    ],
)
def test_host_cost(race: Callable, device: torch.device, call: str, tokens: int) -> None:
    """Of an eager call, against F.linear or torch.nn.Linear."""
    options = {"bias": False, "device": device, "dtype": torch.bfloat16}
    ours, theirs = amdkern.nn.Linear(256, 256, **options), torch.nn.Linear(256, 256, **options)
    weight = theirs.weight = ours.weight
    x = weight.new_ones(tokens, 256)
    calls = {
        "wvsplitk_gemm with out=": partial(amdkern.wvsplitk_gemm, x, weight, out=torch.empty_like(x)),
        "wvsplitk_gemm": partial(amdkern.wvsplitk_gemm, x, weight),
        "linear": partial(amdkern.linear, x, weight),
        "nn.Linear": partial(ours, x),
    }
    peer = partial(theirs, x) if call == "nn.Linear" else partial(F.linear, x, weight)
    timers = [timing.Timer([each] * 500, "host", device) for each in (calls[call], peer)]
    race(*timers)
    torch.testing.assert_close(*(timer.results[-1] for timer in timers))
