"""The command lines of ckProfiler and hipblaslt-bench, pasted or in a log."""

import gzip
import json
import shlex

import pytest
from amdkern.profiler import command, commands

QUICK = shlex.split("--rotate 0 --warmup 0 --repeats 1 --bandwidth 10 --rate 1 --device cpu --json")
WINDOWS = "3 3 6 5 1 1 1 1 1 1 1 1"

# Each of the nine forms, and what it means.
FORMS = {
    "gemm_universal 1 0 1 1 0 1 24 16 32 32 16 16 2 1 10 0": (
        "gemm -m 24 -n 16 -k 32 --dtype fp16 --strides 32x16x16 --split-k 2"
    ),
    "gemm 0 3 1 1 0 5 24 16 32 -1 -1 -1": "gemm -m 24 -n 16 -k 32 --dtype fp32 --layout tt",
    "conv2d_fwd 1 1 1 1 1 1 0 5 2 16 8 3 3 7 7 2 2 1 1 1 1 1 1": (
        "conv2d -c 8 -k 16 --size 7x7 --dtype fp16 -n 2 --stride 2 --padding 1 --layout nhwc"
    ),
    "contraction_bilinear 1 1 2 1 0 0 0 1 1.0 2.0 2 3 4 5 6 7": (
        "contract --equation 'abef,cdef->abcd' --sizes 2x3x4x5x6x7 --dtype fp64 --beta 2.0"
    ),
    "batched_gemm_multi_d 1 1 0 0 0 1 8 8 16 16 16 8 128 128 64 3": (
        "gemm -m 8 -n 8 -k 16 --dtype int8 --batch 3 --layout nt --strides 16x16x8 --batch-strides 128x128x64"
    ),
    f"grouped_conv_bwd_data 2 1 1 1 0 1 2 2 3 8 4 {WINDOWS}": (
        "conv_backward_data -c 8 -k 16 --size 6x5 -n 3 --padding 1 --groups 2 --layout nhwc"
    ),
    "grouped_conv_bwd_weight 1 2 0 1 0 1 2 2 3 8 4 3 3 6 5 1 1 1 1 1 0 0 0 1": (
        "conv_backward_weight -c 8 -k 16 --size 6x5 --dtype fp16 -n 3 --padding 1x0 --groups 2 "
        "--layout nhwc --far-padding 0 --split-k 1"
    ),
    f"conv_tensor_rearrange 0 0 0 1 0 1 0 2 1 2 1 8 {WINDOWS}": (
        "im2col -c 8 --size 6x5 --dtype fp32 -n 2 --padding 1 --layout nhwc"
    ),
    "permute_scale 0 1 1 0 1 4 5 6 30 6 1 1 4 20": "permute --shape 4x5x6 --dtype fp32 --dims 2x1x0 --scale",
}

LOGGED = (
    "hipblaslt-bench --api_method c -m 16 -n 24 -k 32 --lda 32 --ldb 32 --ldc 16 --ldd 16 --stride_a 0 "
    "--stride_b 0 --stride_c 0 --stride_d 0 --alpha 1.000000 --beta 0.000000 --transA T --transB N "
    "--batch_count 1 --scaleA 0 --scaleB 0 --bias_vector --bias_source d --a_type bf16_r --b_type bf16_r "
    "--c_type bf16_r --d_type bf16_r --scale_type f32_r --bias_type bf16_r --compute_type f32_r "
    "--algo_method index --solution_index 4 --activation_type relu"
)
LOGGED_CASE = "gemm -m 24 -n 16 -k 32 --layout nt --strides 32x32x16 --bias --activation relu"


def read(text):
    reading = commands.read(text.splitlines(True))
    return {str(case): count for case, count in reading.cases.items()}, list(reading.notes)


def profile(capsys, *words):
    status = command.main([*map(str, words), *QUICK])
    output, messages = capsys.readouterr()
    return status, json.loads(output)["results"] if output else [], messages


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.split()[0])
def test_each_form_is_understood_and_verifies(form, capsys):
    status, rows, _ = profile(capsys, "ckProfiler", *form.split())
    assert (status, [(row["case"], row["status"]) for row in rows]) == (0, [(FORMS[form], "ok")])


@pytest.mark.parametrize(
    ("template", "types", "layouts"),
    [
        ("gemm_universal {} {} 1 1 0 1 24 16 128 -1 -1 -1 1", 10, 4),
        ("contraction_bilinear {0} {0} 2 {1} 0 0 0 1 1.0 1.0 2 3 4 5 6 2", 4, 4),
        (f"grouped_conv_bwd_data {{}} {{}} 1 1 0 1 2 2 3 8 4 {WINDOWS}", 3, 2),
        ("grouped_conv_bwd_weight {} {} 0 1 0 1 1 2 3 8 4 3 9 2 1 1 0 1", 5, 3),
        ("conv_tensor_rearrange {} {} 0 1 0 1 1 3 2 2 1 4 2 2 2 3 3 3 1 1 1 1 1 1 0 0 0 1 0 0", 3, 2),
    ],
)
def test_every_type_and_layout_verifies(template, types, layouts, tmp_path, capsys):
    lines = [
        f"ckProfiler {template.format(type, layout)}\n" for type in range(types) for layout in range(layouts)
    ]
    (tmp_path / "log").write_text("".join(lines))
    status, rows, messages = profile(capsys, "log", tmp_path / "log")
    assert (status, {row["status"] for row in rows}) == (0, {"ok"}), messages
    assert sum(row["count"] for row in rows) == len(lines)


@pytest.mark.parametrize(
    "text",
    [
        "./bin/ckProfiler {}",
        "\ufeff$ /opt/rocm/bin/ckProfiler   {}  2>&1 | tee log\r\n",
        "\x1b[36m[rank 0]\x1b[0m ckProfiler \\\r\n  {} # the first",
        '{{"command": "ckProfiler {}"}}',
        '"C:\\bin\\ckProfiler.exe"\t{}',
    ],
)
def test_a_command_is_found_however_it_is_written(text):
    for form, case in FORMS.items():
        assert read(text.format(form))[0] == {case: 1}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "ckProfiler gemm_universal 6 0 1 1 0 1 8 8 8 8 8 8 1",
            "fp16 is multiplied as it is, and not as fp8",
        ),
        ("ckProfiler gemm 3 0 1 1 1 5 8 8 8 8 8 8", "int8 gives int32"),
        ("ckProfiler gemm 1 0 1 1 1 5 8 8 8 8 8 8", "tensors are not printed"),
        ("ckProfiler gemm 9 0 1 1 0 5 8 8 8 8 8 8", "skipped: its data type is 9"),
        ("ckProfiler gemm 1 0 1 1 0 5 8 8", "skipped: the command ends before its K"),
        ("ckProfiler gemm 1 0 1 1 0 5 4,096 8 8 8 8 8", "skipped: its M is '4,096'"),
        ("ckProfiler gemm 1 0 1 1 0 5 8 8 8 8 8 8 8", "skipped: gemm has 1 more arguments"),
        ("ckProfiler softmax 1", "skipped: ckProfiler's operation is 'softmax'"),
        (f"{LOGGED} --scaleAlpha_vector", "--scaleAlpha_vector is ignored"),
        (f"{LOGGED} --compute_type xf32_r", "--compute_type xf32_r is ignored"),
        (f"{LOGGED} --grouped_gemm", "skipped: amdkern's profiler has nothing like --grouped_gemm"),
        (f"{LOGGED} --a_type f32_c", "skipped: --a_type is 'f32_c'"),
    ],
)
def test_what_cannot_be_honoured_is_named(line, words):
    cases, notes = read(line)
    assert any(words in note for note in notes), notes
    assert bool(cases) != words.startswith("skipped")


def test_a_log_may_mix_the_tools(tmp_path, capsys):
    form, convolution = (
        next(iter(FORMS)),
        "MIOpenDriver convfp16 -n 1 -c 4 -H 5 -W 5 -k 4 -y 3 -x 3 -F 4 -t 1",
    )
    with gzip.open(tmp_path / "log.gz", "wt") as log:
        log.write(f"loading\n{LOGGED}\nckProfiler {form}\n{convolution}\n{LOGGED} \n")
    status, rows, _ = profile(capsys, "log", tmp_path / "log.gz")
    assert status == 0
    assert {row["case"]: row["count"] for row in rows} == {
        LOGGED_CASE: 2,
        FORMS[form]: 1,
        "conv_backward_weight -c 4 -k 4 --size 5x5 --dtype fp16": 1,
    }
