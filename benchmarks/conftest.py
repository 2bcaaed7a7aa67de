"""pytest-benchmark on the profiler's timers, which take the GPU's time and not the host's."""

import statistics
from collections.abc import Callable, Iterator

import pytest
import torch
from amdkern.profiler import command, timing
from pytest_benchmark.fixture import BenchmarkFixture

ROUNDS, WARMUP_ROUNDS = 9, 2

Race = Callable[[timing.Timer, timing.Timer], None]


class Clock:
    """pytest-benchmark reads it before and after each round, which moves it by what a Timer measured."""

    seconds = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.seconds


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", help="cpu, or a GPU's index; by default the first GPU that torch sees")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "race" in getattr(item, "fixturenames", ()):
            group = getattr(item, "callspec", None) and item.callspec.params.get("suite")
            item.add_marker(pytest.mark.benchmark(timer=Clock.read, group=group or item.originalname))


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, object]) -> None:
    machine_info["device"] = str(command.open_device(config.getoption("--device"))[1])
    machine_info["torch"] = torch.__version__


@pytest.fixture(scope="session")
def device(request: pytest.FixtureRequest) -> Iterator[torch.device]:
    with torch.no_grad():
        yield command.open_device(request.config.getoption("--device"))[0]


@pytest.fixture
def race(benchmark: BenchmarkFixture) -> Race:
    """Benchmarks amdkern's timer. torch's takes turns with it, and its median goes into `extra_info`."""

    def run(ours: timing.Timer, theirs: timing.Timer) -> None:
        samples = []

        def take_turns() -> None:
            samples.append((ours.sample(), theirs.sample()))
            Clock.seconds += samples[-1][0] / 1e6

        benchmark.pedantic(take_turns, rounds=ROUNDS, warmup_rounds=WARMUP_ROUNDS)
        our_time, their_time = map(statistics.median, zip(*samples[-ROUNDS:], strict=True))
        benchmark.extra_info.update(
            microseconds=our_time, torch_microseconds=their_time, speedup=their_time / our_time
        )

    return run
