"""MIOpenDriver's commands, as logs, scripts and bug reports have them."""

import pytest
from amdkern.profiler import miopen

from buildlib.tables import ROOT

COMMAND = (
    "MIOpenDriver convfp16 -n 2 -c 8 -H 6 -W 10 -k 16 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -l 1 -j 3 -g 4 -F 1 -t 1"
)
CASE = (
    "conv2d -c 8 -k 16 --size 6x10 --dtype fp16 -n 2 --filter 3x1 --stride 2x1 --padding 1x0 "
    "--dilation 1x3 --groups 4"
)


def read(text, on_gpu=True):
    reading = miopen.read(text.splitlines(True), on_gpu)
    return {str(case): count for case, count in reading.cases.items()}, reading.notes


@pytest.mark.parametrize(
    "text",
    [
        COMMAND,
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{COMMAND}\r\n",
        f"     12 \x1b[36m(Worker pid=7)\x1b[0m /opt/rocm/bin/{COMMAND}\x1b[0m",
        f'{{"message": "./bin/{COMMAND}", "level": "info"}}',
        f'{{"log": "./bin/{COMMAND}\\n"}}',
        f"run `{COMMAND}` to see it",
        f"{COMMAND} 2>&1 | tee log",
        f"{COMMAND} > log  # the first layer",
        f"{COMMAND},0.25,fast",
        COMMAND.replace("MIOpenDriver", '"C:\\bin\\MIOpenDriver.exe"').replace(" -", "\t-"),
        COMMAND.replace(" -k", " \\\r\n    -k") + " \\",
        COMMAND.replace("-n 2", "--batchsize 2").replace("-H 6", "--in_h=6").replace("-g", "--group_count"),
        f"MIOpenDriver version 3\n{COMMAND} -m conv -V 1 --in_layout NCHW",
    ],
)
def test_a_command_is_found_however_it_is_written(text):
    assert read(text) == ({CASE: 1}, {})


def test_a_log_gives_each_case_once_and_says_what_it_skips():
    cases, notes = read((ROOT / "tests/data/miopen.log").read_text())
    assert cases == {
        "conv2d -c 8 -k 16 --size 6x10 -n 2 --padding 1": 2,
        "conv3d -c 4 -k 6 --size 3x5x5 --filter 1x3x2 --stride 1x2x1 --padding 0x1x0 --dilation 1x1x2 "
        "--groups 2 --layout nhwc": 1,
    }
    assert notes == {
        "skipped: -F 4 is backward weights, and amdkern runs only forward": [4],
        "skipped: bnorm is not one of conv, convfp16, convbfp16": [5],
        "fp32 is run as bf16, as amdkern's GPU kernels take no fp32": [6],
    }


def test_two_ranks_may_share_a_line():
    assert read(f"{COMMAND}MIOpen(HIP): Command [LogCmdConvolution] ./bin/{COMMAND}") == ({CASE: 2}, {})


def test_the_drivers_defaults_and_fp32_on_a_cpu():
    notes = {"--forw 0 runs only forward, without backward data and backward weights": [1]}
    wanted = {"conv2d -c 3 -k 32 --size 32 --dtype fp32 -n 100": 1}, notes
    assert read("MIOpenDriver conv -t 1", on_gpu=False) == read("./MIOpenDriver conv", on_gpu=False) == wanted


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("-b 1", "--bias"),
        ("-z same -y 5 -x 4 -u 2 -H 7", "--size 7x32 -n 100 --filter 5x4 --stride 2x1 --padding 2x1"),
        ("-z valid -p 2 -q 2", "--size 32 -n 100"),
        ("-_ 3 -! 4 -@ 2 -# 2 -$ 1 -^ 3", "--filter 2x3x3 --stride 2x1x1 --padding 1x0x0 --dilation 3x1x1"),
    ],
)
def test_flags_that_change_the_case(flags, ending):
    (case,), notes = read(f"MIOpenDriver convbfp16 -F 1 {flags}")
    assert case.endswith(ending)
    assert not notes


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("-F 2", "skipped: -F 2 is backward data, and amdkern runs only forward"),
        (
            "--forw 6",
            "skipped: --forw 6 is backward data and backward weights, and amdkern runs only forward",
        ),
        ("-m trans", "skipped: amdkern has nothing like -m trans"),
        ("--pad_val 1", "skipped: amdkern has nothing like --pad_val 1"),
        ("-I NCHWc4", "skipped: -I NCHWc4 must be NCHW or NHWC"),
        ("-n 1e3", "skipped: -n 1e3 must be a whole number, 1 or more"),
        ("-u 0", "skipped: -u 0 must be a whole number, 1 or more"),
        ("-p -1", "skipped: -p -1 must be a whole number, 0 or more"),
        ("-k", "skipped: -k has no value"),
        ("-k -c 3", "skipped: -k has no value"),
        ("-k 3 4", "skipped: '4' stands where a flag should"),
        ("-F 3", "-F 3 runs only forward, without backward data"),
        ("-S 87", "-S 87 is ignored"),
        ("--new_flag 1", "--new_flag 1 is ignored"),
        ("-V 0", "-V 0 is ignored"),
        ("-O NHWC", "-O NHWC is run as NCHW, like the input"),
    ],
)
def test_what_cannot_be_honoured_is_named(flags, note):
    assert read(f"{COMMAND} {flags}") == ({} if "skipped" in note else {CASE: 1}, {note: [1]})
