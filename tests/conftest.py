import gc
import os

import amdkern
import pytest
import torch
from amdkern import _C

pytest.register_assert_rewrite("support")

from support import amd, formats, scaled  # noqa: E402
from support.tensors import Backend  # noqa: E402


def _backends():
    if _C.host_platform() == "hip":
        _C.runtime("hip")  # fails with the reason, where device_info() would describe the CPU
        return [Backend(amdkern.device_info().target, "cpu", "hip")]
    found = [Backend("cpu", "cpu", "cpu")]
    if torch.cuda.is_available() and (gpu := amdkern.device_info()).target:
        found.append(Backend(gpu.target, "cuda", gpu.platform))
    return found


BACKENDS = _backends()
VARIANT_FIXTURES = ("variant", "dense_variant", "conv_variant", "scaled_variant", "format_kernel")


def _variants(backend, fixture):
    if fixture == "format_kernel":
        return formats.kernels_of(backend)
    return scaled.variants(backend) if fixture == "scaled_variant" else backend.variants(fixture)


def _cases(metafunc, backend):
    dtypes = backend.dtypes if "dtype" in metafunc.fixturenames else [None]
    variants = next(
        (_variants(backend, name) for name in VARIANT_FIXTURES if name in metafunc.fixturenames), [None]
    )
    for dtype in dtypes:
        for variant in variants:
            values = [value for value in (backend, dtype, variant) if value]
            yield pytest.param(
                *values,
                id="-".join(str(value).removeprefix("torch.") for value in (backend.name, *values[1:])),
            )


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes many seconds, and so starts before the others")


def pytest_generate_tests(metafunc):
    """A test that takes `backend`, and perhaps `dtype` or a kind of variant, runs for all that there are."""
    names = [name for name in ("backend", "dtype", *VARIANT_FIXTURES) if name in metafunc.fixturenames]
    if "backend" in names:
        metafunc.parametrize(names, [case for backend in BACKENDS for case in _cases(metafunc, backend)])


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # what the imports made stays, so the collector need not search it again


@pytest.fixture(scope="session")
def package_with_twins(tmp_path_factory):
    return amd.package_with_twins(tmp_path_factory.mktemp("twins"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    # Tests of far offsets take gigabytes, which parallel test processes must not each hold on to.
    if torch.cuda.is_available() and torch.cuda.memory_reserved() > 1 << 30:
        torch.cuda.empty_cache()


@pytest.fixture(scope="session", autouse=True)
def _every_kernel_is_launched():
    """With CHECK_COVERAGE=TARGET, the run fails unless it was on that target and launched every kernel."""
    yield
    if target := os.environ.get("CHECK_COVERAGE"):
        assert BACKENDS[-1].name == target
        idle = [
            kernel for kernel, launches in _C.launch_counts(BACKENDS[-1].platform, 0).items() if not launches
        ]
        assert not idle, f"no test launched {', '.join(idle)}"
