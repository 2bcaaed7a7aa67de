"""launches() lists what a call then really launches."""

from collections import Counter

import pytest
import torch
from amdkern import _C, conv2d, launches, wvsplitk_gemm
from support.calls import NAMES, calls_on
from support.convolution import reach_of


def counts(backend):
    return Counter(_C.launch_counts(backend.platform, 0) if backend.is_gpu else {})


def assert_listed(backend, function, arguments, options):
    before = counts(backend)
    listed = launches(function, *arguments, **options)
    assert counts(backend) == before
    function(*arguments, **options)
    assert Counter(launch.kernel for launch in listed) == counts(backend) - before
    return listed


@pytest.mark.parametrize("name", NAMES)
def test_the_list_is_what_the_call_launches(backend, name):
    listed = assert_listed(backend, *calls_on(backend.device)[name])
    assert bool(listed) == (backend.is_gpu and name not in ("no tokens", "linear, by torch"))


def test_each_part_of_a_convolution_is_listed(backend):
    arguments = backend.normal(4, 16, 6, 6), backend.normal(32, 16, 1, 2)
    whole = launches(conv2d, *arguments)
    with reach_of(4096):
        in_parts = assert_listed(backend, conv2d, arguments, {})
    assert len(in_parts) > len(whole) or not backend.is_gpu


def test_nothing_is_written(backend):
    out, workspace = backend.blank((40, 24), torch.bfloat16), backend.blank((1 << 14,), torch.float32)
    versions = out._version, workspace._version
    launches(wvsplitk_gemm, backend.normal(40, 4096), backend.normal(24, 4096), out=out, workspace=workspace)
    assert out.isnan().all()
    assert workspace.isnan().all()
    assert (out._version, workspace._version) == versions
