"""MIOpenDriver's commands, as logs, scripts and bug reports have them."""

import itertools
import textwrap

import pytest
from amdkern.profiler import commands

from buildlib.tables import ROOT

COMMAND = (
    "MIOpenDriver convfp16 -n 2 -c 8 -H 6 -W 10 -k 16 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -l 1 -j 3 -g 4 -F 1 -t 1"
)
CASE = (
    "conv2d -c 8 -k 16 --size 6x10 --dtype fp16 -n 2 --filter 3x1 --stride 2x1 --padding 1x0 "
    "--dilation 1x3 --groups 4"
)
MARK = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"
# No value is the driver's default, and some have several digits, so that any loss shows.
LONG = (
    "MIOpenDriver convbfp16 -n 12 -c 1024 --in_d 16 -H 28 -W 56 -k 256 --fil_d 2 -y 5 -x 7 --pad_d 1 "
    "-p 2 -q 3 --conv_stride_d 2 -u 3 -v 4 --dilation_d 2 -l 3 -j 4 --spatial_dim 3 --in_layout NDHWC "
    "--fil_layout NDHWC --out_layout NDHWC -m conv -g 16 -F 1 -t 1"
)
LONG_CASE = (
    "conv3d -c 1024 -k 256 --size 16x28x56 -n 12 --filter 2x5x7 --stride 2x3x4 --padding 1x2x3 "
    "--dilation 2x3x4 --groups 16 --layout nhwc"
)
# As a person may order it, with a size last.
TYPED = "MIOpenDriver convfp16 -F 1 -m conv --in_layout NCHW -k 128 -W 56 -H 28 -n 12 -c 1024"
TYPED_CASE = "conv2d -c 1024 -k 128 --size 28x56 --dtype fp16 -n 12"
WHOLE = [(MARK + LONG, LONG_CASE), (LONG, LONG_CASE), (LONG[13:], LONG_CASE), (TYPED, TYPED_CASE)]


def read(text):
    reading = commands.read(text.splitlines(True))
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
        *(COMMAND.replace("-", dash) for dash in "\u2010\u2011\u2013\u2014\u2212"),
        COMMAND.replace("-k", "\u2013k").replace("-H", "\u2014in_h").replace("-W 10", "-in_w=10"),
        COMMAND.replace(" ", "\xa0").replace("10", "1\u200b0"),
        COMMAND.replace("-k 16", '-k "16"').replace("-c 8", "'-c' \u201c8\u201d") + " -\\# 1",
        COMMAND.replace("-k 16", r"-k \"16\"").join(('{"log": "', '"}')),
        *(COMMAND.replace(" -k", f"{wrap}-k") for wrap in (" \\ ", " ^\n", " `\n", "\n\n  ", "\n> ", "\\\n")),
        COMMAND.replace("16", "1\\\n6"),
        COMMAND.replace("MIOpenDriver", "MIOpenDriver:"),
        *(COMMAND.replace("MIOpenDriver ", prefix) for prefix in ("", "\ufeff", "  7 ", "python driver.py ")),
        f"{COMMAND} -n 2 | head -n 5  # not -b 1",
        f"srun -n 8 -c 4 python conv\n{COMMAND}\n42\n-bash: oops\n--- conv - done ---",
    ],
)
def test_a_command_is_found_however_it_is_written(text):
    assert read(text) == ({CASE: 1}, {})


def test_a_log_gives_each_case_once_and_says_what_it_skips():
    cases, notes = read((ROOT / "tests/data/miopen.log").read_text())
    assert cases == {
        "conv2d -c 8 -k 16 --size 6x10 -n 2 --padding 1": 2,
        "conv_backward_weight -c 8 -k 16 --size 6x10 -n 2 --padding 1": 1,
        "conv3d -c 4 -k 6 --size 3x5x5 --dtype fp32 --filter 1x3x2 --stride 1x2x1 --padding 0x1x0 --dilation "
        "1x1x2 "
        "--groups 2 --layout nhwc": 1,
    }
    assert notes == {
        "skipped: bnorm is not one of conv, convfp16, convbfp16": [5],
    }


def test_two_ranks_may_share_a_line():
    assert read(f"{COMMAND}MIOpen(HIP): Command [LogCmdConvolution] ./bin/{COMMAND}") == ({CASE: 2}, {})


def test_the_drivers_defaults_are_fp32_in_every_direction():
    cases = {
        f"{op} -c 3 -k 32 --size {size} --dtype fp32 -n 100": 1
        for op, size in (("conv2d", "32"), ("conv_backward_data", "32x32"), ("conv_backward_weight", "32x32"))
    }
    assert read("MIOpenDriver conv -t 1") == (cases, {})


def test_a_command_with_no_sign_of_its_end_names_the_defaults_that_it_takes():
    cases, notes = read("MIOpenDriver convbfp16 -W 8 -H 8 -c 4 -k 6 -x 5 -y 5 -p 2 -q 2")
    assert next(iter(cases)) == "conv2d -c 4 -k 6 --size 8 -n 100 --filter 5 --padding 2"
    assert notes["the command may be cut short, and takes the driver's -n 100 -u 1 -v 1 -l 1 -j 1 -g 1"] == [
        1
    ]


def test_lines_may_start_at_the_operation():
    lines = (ROOT / "tests/data/miopen.log").read_text().splitlines()
    cases, notes = read("\n".join(line.rpartition("MIOpenDriver ")[2] for line in lines))
    assert cases == read("\n".join(lines))[0]
    assert sorted(notes.values()) == [[5]]


@pytest.mark.parametrize(("text", "case"), WHOLE)
def test_a_command_that_is_wrapped_between_words_is_whole(text, case):
    for width in range(20, 130):
        wrapped = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
        assert read(f"{wrapped}\n{wrapped}") == ({case: 2}, {}), wrapped


@pytest.mark.parametrize(("text", "case"), WHOLE)
@pytest.mark.parametrize("wrap", ["\n", "\\\n", "\n[rank0]: ", '"\n"'])
def test_a_command_that_is_broken_anywhere_is_whole_or_named(text, case, wrap):
    last = len(text) if wrap.endswith("\n") else text.rindex(" ")  # a lone digit after a prefix is any text
    for at in range(last):
        broken = text[:at] + wrap + text[at:]
        cases, notes = read(broken)
        assert cases == {case: 1} or (not cases and notes), broken


def test_a_terminals_wrap_is_mended_except_inside_a_number():
    for text in (MARK + LONG, TYPED):
        for at in range(text.index("conv"), text.rindex(" ")):
            is_in_number = text[at - 1 : at + 1].isdecimal() and text[:at].rsplit(maxsplit=1)[1].isdecimal()
            is_mended = read(f"{text[:at]}\n{text[at:]}") == read(text)
            assert is_mended != is_in_number, text[:at]


def test_a_logs_line_that_is_cut_short_is_skipped():
    text = MARK + LONG
    for at in range(len(MARK), text.index("-t 1") + 2):
        notes = {"skipped: the command is cut short, or mixed with another line": [1]}
        assert read(f"{text[:at]}\n{MARK}{COMMAND}") == ({CASE: 1}, notes)


def test_a_command_that_is_cut_short_is_skipped_or_has_its_defaults_named():
    for at in range(len("MIOpenDriver c"), COMMAND.index("-F")):
        cases, notes = read(COMMAND[:at])
        assert notes or CASE in cases
        if cases and CASE not in cases:
            assert at >= COMMAND.index(" -p")
            assert any("may be cut short" in note for note in notes)


def test_ranks_whose_lines_are_mixed_give_no_case_that_neither_ran():
    first, second = (
        f"{MARK}{text}\n" for text in (COMMAND, COMMAND.replace("8", "64").replace("-j 3", "-j 2"))
    )
    ran = {*read(first + second)[0]}
    cuts = range(len(MARK) - 8, len(first), 3)
    for one, other in itertools.product(cuts, cuts):
        cases, notes = read(first[:one] + second[:other] + first[one:] + second[other:])
        assert {*cases} <= ran
        assert {*cases} == ran or notes


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("-c 1024", "-c 1,024", "-c 1,024 must be one whole number, in digits alone"),
        ("-k 128", "-k 1'280", "-k 1'280 must be one whole number, in digits alone"),
        ("-c 1024", "-c 1\u202f024", "'024' stands where a flag should"),
        ("-c 1024", "-c 10\n24", "-c 10 may go on with 24 in line 3"),
        ("-k 128", "-k 128,", "'-W' in line 2 may belong to the command"),
        ("-k 128", "-k 128 2>&1", "'-W' in line 2 may belong to the command"),
        ("-k 128", "-k 128\\n", "'-W' in line 2 may belong to the command"),
        ("-k 128", "-k 128\nLoading\n", "'-W' in line 4 may belong to the command"),
        ("-k 128", "-k 128 ...", "'...' stands where a flag should"),
        ("-k 128", "-k128", "-k128 has no value"),
        ("-k 128", "-K 128", "the driver has no -K, but has -k"),
        ("-n 12", "--batch_size 12", "the driver has no --batch_size, but has --batchsize"),
        ("-", "\ufffd", "'\ufffdF' stands where a flag should"),
        ("convfp16", "$op", "these flags follow none of conv, convfp16, convbfp16"),
        (" ", "', '", "these flags follow none of conv, convfp16, convbfp16"),
    ],
)
def test_a_command_that_cannot_be_read_whole_is_skipped_and_its_line_named(old, new, note):
    assert read(f"set -e\n{TYPED.replace(old, new)}") == ({}, {f"skipped: {note}": [2]})


def test_too_many_cases_are_refused_before_the_rest_is_read(monkeypatch):
    monkeypatch.setattr(commands, "MAX_CASES", 3)
    with pytest.raises(ValueError, match="line 4: a log may have 3 different cases"):
        commands.read(f"convfp16 -F 1 -n {batch}" for batch in itertools.count(1))


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("-b 1", "--bias"),
        ("-z same -y 5 -x 4 -u 2 -H 7", "--size 7x32 -n 100 --filter 5x4 --stride 2x1 --padding 2x1"),
        ("-z valid", "--size 32 -n 100"),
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
        ("--forw 8", "skipped: --forw 8 names no direction"),
        ("-m deconv", "skipped: -m deconv must be conv or trans"),
        ("-Y 1", "skipped: an output padding needs -m trans"),
        (
            "-m trans -Y 2",
            "skipped: the padding must leave a result, and the output's must be less than the stride",
        ),
        ("--pad_val 1", "skipped: amdkern has nothing like --pad_val 1"),
        ("-I NCHWc4", "skipped: -I NCHWc4 must be NCHW or NHWC"),
        ("-n 1e3", "skipped: -n 1e3 must be a whole number, 1 or more"),
        ("-u 0", "skipped: -u 0 must be a whole number, 1 or more"),
        ("-p -1", "skipped: -p -1 must be a whole number, 0 or more"),
        ("-k", "skipped: -k has no value"),
        ("-k -c 3", "skipped: -k has no value"),
        ("-k 3 4", "skipped: '4' stands where a flag should"),
        ("-S 87", "-S 87 is ignored"),
        ("--new_flag 1", "--new_flag 1 is ignored"),
        ("-V 0", "-V 0 is ignored"),
        ("-O NHWC", "-O NHWC is run as NCHW, like the input"),
        ("--in_d 8", "--in_d 8 is ignored without --spatial_dim 3"),
        ("-z same", "-z same is ignored, as the filter is dilated"),
    ],
)
def test_what_cannot_be_honoured_is_named(flags, note):
    assert read(f"{COMMAND} {flags}") == ({} if "skipped" in note else {CASE: 1}, {note: [1]})


@pytest.mark.parametrize(
    ("flags", "cases"),
    [
        (
            "-F 2",
            [
                "conv_backward_data -c 8 -k 16 --size 6x10 --dtype fp16 -n 2 --filter 3x1 --stride 2x1 "
                "--padding 1x0"
            ],
        ),
        ("-F 4", ["conv_backward_weight -c 8 -k 16 --size 6x10"]),
        ("-F 4 -m trans -Y 1", ["conv_backward_weight -c 16 -k 8 --size 12x10"]),
        ("-F 1 -m trans -Y 1", ["conv_transpose2d -c 8 -k 16 --size 6x10"]),
        ("-F 3 -m trans -Y 1", ["conv_transpose2d -c 8 -k 16 --size 6x10", "conv2d -c 16 -k 8 --size 12x10"]),
    ],
)
def test_backward_and_transposed_commands(flags, cases):
    found, notes = read(COMMAND.replace("-F 1", flags))
    assert not notes
    assert all(case.startswith(start) for case, start in zip(found, cases, strict=True))
    assert ("--output-padding 1x0" in next(iter(found))) == ("transpose" in cases[0])


def test_what_a_later_flag_overrides_is_named():
    assert read(f"{TYPED} --batchsize 5 -p 2 -z valid") == (
        {TYPED_CASE.replace("-n 12", "-n 5"): 1},
        {"--batchsize 5 overrides -n 12": [1], "-z valid overrides the padding": [1]},
    )
