"""Plans, for every target and with no GPU."""

import random
import re

import amdkern
import pytest
import torch
from amdkern import conv2d, explain, workspace_size, wvsplitk_gemm
from support.described import described

from buildlib import tables

each_target = pytest.mark.parametrize("target", tables.targets(), ids=lambda target: target.name)


def plan(tokens, rows, k, target, dtype=torch.bfloat16):
    row = torch.empty(k, dtype=dtype)
    text = explain(wvsplitk_gemm, row.expand(tokens, k), row.expand(rows, k), target=target)
    variant, *numbers = re.search(
        r"variant (\w+), (\d+) x (\d+) workgroups of (\d+) threads, (\d+) rows", text
    ).groups()
    return variant, *map(int, numbers)


@each_target
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_few_tokens_take_the_lanes_and_more_take_matrix_instructions(target, half):
    has_dot2 = target.dot2 == "DOT2_BOTH" or (target.dot2, half) == ("DOT2_FP16", torch.float16)
    bodies = [plan(tokens, 4096, 4096, target.name, half)[0].split("_")[0] for tokens in range(1, 17)]
    last_on_lanes = 4 if has_dot2 else 2
    assert bodies == ["lanes"] * last_on_lanes + ["matrix"] * (16 - last_on_lanes)
    assert [plan(tokens, 256, 4096, target.name, half)[0] for tokens in (8, 9)] == [
        "matrix_t8",
        "matrix_narrow",
    ]


@each_target
def test_the_grid_covers_the_problem_with_no_empty_workgroup(target):
    rng = random.Random(0)
    table = {row["name"]: row for row in tables.read_table(tables.KERNELS / "wvsplitk" / "variants.def")}
    for _ in range(300):
        tokens, rows = rng.randint(1, 16), int(10 ** rng.uniform(0, 10))
        variant, across, down, threads, group_rows = plan(tokens, rows, 64, target.name)
        assert across == -(-tokens // int(table[variant]["TOKENS"]))
        assert down == -(-rows // group_rows)
        assert group_rows <= int(table[variant]["ROWS"])
        assert threads == int(table[variant]["WAVES"]) * target.wave_size


def test_a_narrow_weight_is_spread_over_all_compute_units():
    assert 0.9 * 304 <= plan(16, 2560, 9728, "gfx942")[2] <= 304
    assert plan(16, 151936, 2560, "gfx942")[0] == "matrix_wide"


def tiles_of(text):
    rows, columns, splits, groups = re.search(
        r"_(\d+)x(\d+)(?:_split(\d+))?, (\d+) (?:workgroups|tiles)", text
    ).groups("1")
    return int(rows) * int(columns), int(splits), int(groups)


@each_target
def test_k_is_split_only_where_compute_units_would_idle(target):
    def tiles(tokens, rows, k):
        return tiles_of(explain(wvsplitk_gemm, described(tokens, k), described(rows, k), target=target.name))

    largest = max(int(tile["TILE_M"]) * int(tile["TILE_N"]) for tile in tables.tiles(target).values())
    assert tiles(8192, 8192, 8192)[:2] == (largest, 1)
    assert tiles(17, 32, 16384)[1] > 1
    assert tiles(17, 128, 64)[1] == 1


@pytest.mark.parametrize(
    ("channels", "taps", "layout", "wanted"),
    [
        (128, 3, torch.channels_last, "uniform"),
        (128, 3, torch.contiguous_format, "uniform, input packed, weight packed"),
        (24, 1, torch.contiguous_format, "pointwise_shallow"),
        (136, 1, torch.contiguous_format, "pointwise"),
        (20, 1, torch.contiguous_format, "uniform, input packed, weight packed"),
        (120, 3, torch.contiguous_format, "uniform, input packed, weight packed"),
        (120, 3, torch.channels_last, "mixed"),
        (5, 7, torch.channels_last, "mixed, input packed, weight packed"),
        (3, 7, torch.contiguous_format, "first_layer, weight packed"),
    ],
)
def test_a_convolution_packs_only_what_it_cannot_load(channels, taps, layout, wanted):
    x, weight = (
        described(4, channels, 64, 64, layout=layout),
        described(64, channels, taps, taps, layout=layout),
    )
    text = explain(conv2d, x, weight, target="gfx950")
    assert re.sub(r".*variant |_\d+x.* waves", "", text) == wanted


@each_target
def test_a_convolutions_workspace_is_bounded_and_holds_no_im2col(target):
    rng = random.Random(0)
    for _ in range(100):
        images, channels, filters, height, width = (
            int(2 ** rng.uniform(low, high)) for low, high in ((0, 6), (6, 11), (0, 12), (2, 13), (2, 13))
        )
        size = workspace_size(
            conv2d,
            described(images, channels, height, width),
            described(filters, channels, 3, 3),
            target=target.name,
        )
        operands = 2 * (channels + 63) * (images * height * width + filters * 9)
        assert size <= min(operands + (80 << 20), 1 << 30)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "options"),
    [
        ((1, 256, 2048, 2048), (256, 256, 3, 3), {"dilation": 256}),
        ((1, 256, 2048, 2048), (256, 256, 3, 3), {"dilation": 500}),
        ((1, 2048, 512, 2048), (256, 2048, 3, 3), {"dilation": 36}),
        ((1, 2048, 512, 512), (2048, 8, 51, 5), {"groups": 256}),
    ],
)
def test_a_wide_halo_does_not_shatter_a_convolution(input_shape, weight_shape, options):
    text = explain(
        conv2d, described(*input_shape), described(*weight_shape), padding="same", **options, target="gfx942"
    )
    assert int(re.search(r"in (\d+) parts", text)[1]) <= 32


def test_what_is_past_a_gpus_limits_is_refused_at_once():
    x = described(1, 8, 4, 4)
    with pytest.raises(ValueError, match=r"a filter may have 2\^27 elements at most"):
        explain(conv2d, described(1, 2**28, 1, 1), described(1, 2**28, 1, 1), target="gfx942")
    assert "parts" in explain(conv2d, x, described(8, 8, 3, 3), padding=2**20, target="gfx942")


def test_leading_axes_merge_where_strides_allow():
    x, weight = torch.empty(2, 8, 64, dtype=torch.float16), torch.empty(4, 64, dtype=torch.float16)
    assert "T=16 " in explain(wvsplitk_gemm, x, weight)
    assert "T=2 " in explain(wvsplitk_gemm, x[:, -1:], weight)
    assert re.search("T=7 .* repeated over an axis of 2$", explain(wvsplitk_gemm, x[:, 1:], weight))


def test_on_a_gpu_linear_leaves_misaligned_rows_to_torch():
    x, weight = torch.empty(2, 104, dtype=torch.float16), torch.empty(4, 104, dtype=torch.float16)
    assert "lanes_t2" in explain(amdkern.linear, x[:, :99], weight[:, :99], target="gfx942")
    for operands in ((x[:, :99].clone(), weight[:, :99]), (x[:, :99], weight[:, :99].clone())):
        assert explain(amdkern.linear, *operands, target="gfx942").endswith("rows are not 16-byte aligned")
        assert "on cpu" in explain(amdkern.linear, *operands, target="cpu")


def test_explain_takes_chips_and_refuses_the_unknown():
    x = torch.empty(1, 8, dtype=torch.float16)
    assert " on gfx11-generic: " in explain("wvsplitk_gemm", x, x, target="gfx1103")
    assert (
        explain(amdkern.linear, x.float(), x.float(), target="gfx950") == "linear goes to torch: x is float32"
    )
    with pytest.raises(ValueError, match="target is 'gfx1030', but must be one of cpu, gfx90a"):
        explain(amdkern.linear, x.float(), x.float(), target="gfx1030")
    with pytest.raises(ValueError, match="op is 'softmax', but must be one of"):
        explain("softmax", x)


def test_with_no_amd_gpu_every_gate_is_false():
    if amdkern.device_info().platform == "hip":
        pytest.skip("there is one")
    assert not any(getattr(amdkern, name)() for name in amdkern.__all__ if name.startswith("on_"))
    with pytest.raises(ValueError, match="index is 99"):
        amdkern.device_info(99)
    with pytest.raises(TypeError, match="index is 'cuda'"):
        amdkern.on_gfx9("cuda")
