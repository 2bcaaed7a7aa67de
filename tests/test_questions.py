"""launches and explain for cards that are not there, with tensors that have no memory."""

import re

import amdkern
import numpy as np
import pytest
import torch
from amdkern import _C, Launch, conv2d, explain, launches, workspace_size, wvsplitk_gemm
from amdkern._api.operations import OPERATIONS
from support.calls import NAMES, calls_on
from support.processes import run_script
from torch.utils._python_dispatch import TorchDispatchMode

from buildlib import tables

each_target = pytest.mark.parametrize("target", tables.targets(), ids=lambda target: target.name)
CARDS = re.findall(
    r'^CARD\("(.+?)", +"(\w+)", +(\d+)\)', (tables.ROOT / "csrc/core/cards.def").read_text(), re.M
)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_the_calls_cover_every_operation():
    assert {function for function, *_ in calls_on("meta").values()} == {*OPERATIONS.values(), amdkern.linear}
    others = {"device_info", "explain", "launches", "linear", "workspace_size"}
    others |= {"set_batch_invariant", "is_batch_invariant"}
    functions = {name for name in amdkern.__all__ if name.islower() and not name.startswith("on_")}
    assert functions - others == set(OPERATIONS)


@each_target
def test_meta_tensors_plan_as_real_ones_do(target):
    real, described = calls_on("cpu"), calls_on("meta")
    kernels = {kernel.name for kernel in tables.kernels(target)}
    for name in NAMES:
        for question in (explain, workspace_size, launches):
            wanted, answer = (
                question(function, *arguments, **options, target=target.name)
                for function, arguments, options in (real[name], described[name])
            )
            assert answer == wanted, name
        assert {launch.kernel for launch in answer} <= kernels, name


def test_a_launch_has_its_grid_and_its_tile():
    options = {"variant": "tile_128x128_split2", "target": "MI300X"}
    product, reduction = launches(wvsplitk_gemm, meta(256, 4096), meta(384, 4096), **options)
    assert product == Launch("dense_tile_128x128_bf16", 2 * 3 * 2, 4, (128, 128, 64), 2)
    assert (reduction.kernel, reduction.tile, reduction.splits) == ("tile_reduce", None, 1)
    text = explain(wvsplitk_gemm, meta(256, 4096), meta(384, 4096), **options)
    assert " launches dense_tile_128x128_bf16, tile_reduce on gfx942: variant tile_128x128_split2" in text


def test_the_cpu_launches_nothing():
    for function, arguments, options in calls_on("meta").values():
        assert launches(function, *arguments, **options, target="CPU") == []


def test_a_meta_tensors_offset_and_strides_count():
    x, weight = meta(2, 264), meta(64, 256)
    kernels = [
        launches(wvsplitk_gemm, view, weight, target="MI300X")[0].kernel
        for view in (x[:, 8:], x[:, 1:257], meta(256, 2).T)
    ]
    assert ["strided" in kernel for kernel in kernels] == [False, True, True]


def test_views_of_one_meta_storage_overlap_as_real_ones_do():
    buffer, weight = meta(4, 128), meta(64, 64)
    assert launches(wvsplitk_gemm, buffer[:, :64], weight, out=buffer[:, 64:], target="MI300X")
    with pytest.raises(ValueError, match="out overlaps x"):
        launches(wvsplitk_gemm, buffer[:, :64], weight, out=buffer[:, 32:96], target="MI300X")
    out = meta(1, 32, 4, 4)
    assert launches(conv2d, meta(1, 8, 4, 4), meta(32, 8, 1, 1), residual=out, out=out, target="MI300X")


@pytest.mark.parametrize("real", range(3))
def test_meta_tensors_mix_with_real_ones(real):
    function, arguments, _ = calls_on("meta")["grouped"]
    mixed = [*arguments[:real], calls_on("cpu")["grouped"][1][real], *arguments[real + 1 :]]
    assert launches(function, *mixed, target="W7900") == launches(function, *arguments, target="W7900")


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (meta(2, 64), {"target": None}, ValueError, "x is on the meta device, so target= must name a card"),
        (meta(2, 64), {"target": 942}, TypeError, "target is 942, but must be a str"),
        (meta(2, 64), {"stream": "main"}, TypeError, "stream is 'main'"),
        (meta(2, 64), {"wieght": None}, TypeError, "wieght"),
        (meta(2, 63), {}, ValueError, r"\b63\b"),
        (meta(2, 64, dtype=torch.float64), {}, TypeError, "x is float64"),
        (meta(2, 64, dtype=torch.bool), {}, TypeError, "a meta tensor is bool"),
        (meta(*[1] * 64, 64), {}, ValueError, "x has 65 axes"),
    ],
)
def test_a_bad_question_is_refused(x, options, error, message):
    with pytest.raises(error, match=message):
        launches(wvsplitk_gemm, x, meta(8, 64), **{"target": "MI300X", **options})


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(("linear", "preshuffle"))])
def test_a_real_call_refuses_meta_tensors(name):
    function, arguments, options = calls_on("meta")[name]
    with pytest.raises(ValueError, match="it is on the meta device, which holds no data"):
        function(*arguments, **options)


def test_linear_leaves_real_meta_calls_to_torch():
    assert amdkern.linear(meta(2, 64), meta(8, 64)).is_meta
    assert explain("linear", meta(2, 64), meta(8, 64)) == "linear goes to torch: x is on a meta device"


def test_a_question_allocates_no_tensor():
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert "empty" not in str(function)
            return function(*args, **(kwargs or {}))

    calls = [
        call
        for name, call in calls_on("cpu").items()
        if name not in ("no tokens", "linear", "linear, by torch")
    ]
    with Refusing():
        for function, arguments, options in calls:
            assert launches(function, *arguments, **options, target="MI300X")
    huge = np.broadcast_to(np.float16(0), (1 << 20, 8))  # its result would take 2 TiB
    assert launches(wvsplitk_gemm, huge, huge, target="MI300X")


def test_a_question_logs_no_plan():
    source = """
        import amdkern, numpy
        x = numpy.zeros((2, 64), "float16")
        print(len(amdkern.launches("wvsplitk_gemm", x, x, target="MI300X")))
    """
    assert run_script(source, env={"AMDKERN_LOG": 1}) == "1\n"


def test_launches_past_the_limit_are_refused_but_explained():
    def runs(count):
        return meta(count, 1 << 20, 8)[:, 1:], meta(8, 8)

    limit = _C.MAX_RECORDED_LAUNCHES
    per_run = len(launches(wvsplitk_gemm, *runs(1), target="MI300X"))
    assert len(launches(wvsplitk_gemm, *runs(limit // per_run), target="MI300X")) == limit
    for count in (limit + 1, 1 << 34):
        with pytest.raises(ValueError, match="more than 65536 launches"):
            launches(wvsplitk_gemm, *runs(count), target="MI300X")
        assert "launches more than 65536 kernels on" in explain(wvsplitk_gemm, *runs(count), target="MI300X")
    assert "_bf16 5 times on gfx942" in explain(wvsplitk_gemm, *runs(5), target="MI300X")


def plans_on(target):
    """A decode plan shares its rows evenly among the compute units, so these tell one count from another."""
    return [
        launches(wvsplitk_gemm, meta(8, 4096), meta(rows, 4096), target=target)
        for rows in range(64, 30000, 997)
    ]


@pytest.mark.parametrize(("name", "chip", "units"), CARDS)
def test_a_card_has_its_chips_target_and_its_own_units(name, chip, units):
    """The pass that clears a grouped GEMM's last rows has two workgroups for each unit."""
    assert _C.target_named(name) == _C.target_named(chip)
    x, weight = meta(1 << 16, 64), meta(1, 64, 64)
    clearing, *_ = launches("grouped_gemm", x, weight, meta(1, dtype=torch.int32), target=name)
    assert clearing.workgroups == 2 * int(units)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("mi300x", "gfx942"),
        ("MI-300X", "gfx942"),
        ("AMD Instinct MI300X OAM", "gfx942"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("Aqua Vanjaram [Instinct MI300X]", "gfx942"),
        ("GFX942:sramecc+:xnack-", "gfx942"),
        ("AMD Instinct MI308X", "MI308X"),
        ("AMD Instinct MI250X / MI250", "MI250X"),
        ("AMD INSTINCT MI250 (MCM) OAM AC MBA", "gfx90a"),
        ("rx7900xtx", "gfx1100"),
        ("7900 XTX", "gfx1100"),
        ("Radeon RX 7900 XT", "RX 7900 XT"),
        ("AMD Radeon PRO W7900 Dual Slot ", "gfx1100"),
        ("AMD Radeon AI PRO R9700", "gfx1201"),
        ("RX_9070XT", "gfx1201"),
        ("AMD Radeon(TM) 8060S Graphics", "gfx1151"),
        ("AMD RYZEN AI MAX+ 395 w/ Radeon 8060S", "gfx1151"),
        ("strix-halo", "gfx1151"),
        ("NVIDIA H100 80GB HBM3", "sm_90a"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("NVIDIA H200", "sm_90a"),
    ],
)
def test_a_card_is_known_as_users_and_tools_spell_it(spelling, name):
    assert _C.target_named(spelling) == _C.target_named(name)
    assert plans_on(spelling) == plans_on(name)


def test_cards_of_one_chip_plan_differently():
    assert plans_on("MI300X") != plans_on("MI300A") != plans_on("MI308X")


@pytest.mark.parametrize(
    "name",
    [
        "",
        "AMD Radeon Graphics",
        "MI100",
        "MI300",
        "RX 7600M XT",
        "Navi 31 [Radeon RX 7900 XT/7900 XTX]",
        "é" * 999,
    ],
    ids=lambda name: name[:20],
)
def test_an_unknown_card_gets_the_known_names(name):
    with pytest.raises(ValueError, match="but must be one of cpu, gfx90a") as refusal:
        explain(wvsplitk_gemm, meta(1, 8), meta(1, 8), target=name)
    assert str(refusal.value).endswith(", ".join(card for card, *_ in CARDS))
