"""`amdkern profile`. Times are real, so only their relations are held to anything."""

import csv
import gzip
import io
import json
import os
import re
import shlex
import signal
import sys

import amdkern
import pytest
from amdkern._api import tuning
from amdkern.profiler import command, flags, logs, report, saving, suites, survey
from amdkern.profiler.report import Row
from support import amd
from support.processes import run_python, succeeds

from buildlib.tables import ROOT

QUICK = shlex.split("--rotate 0 --warmup 0 --repeats 1 --bandwidth 10 --rate 1")
LOG = ROOT / "tests/data/miopen.log"
GEMM = "wvsplitk_gemm -m 3 -n 16 -k 64"
CASES = [
    "wvsplitk_gemm -m 1 40 -n 24 -k 72 --bias --layout rows padded columns --dtype bf16 fp16",
    "wvsplitk_gemm -m 3 -n 24 -k 160 --fp8 weight both --out-dtype fp32 --layout rows preshuffled",
    "wvsplitk_gemm -m 40 -n 24 -k 256 --split-k 2",
    "wvsplitk_gemm -m 3 -n 24 -k 256 --format int4 int8 fp8 --group 0 32 --layout rows preshuffled",
    "wvsplitk_gemm -m 3 40 -n 24 -k 256 --format int8 --quantize-activations",
    "mxfp8_gemm -m 3 40 -n 24 -k 256 --a-format mxfp8 mxfp4 none --b-format mxfp8_e5m2 mxfp4 --split-k 0 2",
    "blockscale_gemm -m 3 40 -n 136 -k 160 --a-format fp8 none --layout rows preshuffled --bias",
    "conv1d -c 8 -k 8 --size 20 --groups 1 8 --dilation 2 --residual --activation relu silu",
    "conv2d -n 2 -c 16 -k 8 --size 5x8 --padding 1 --stride 1 2x1 --layout nchw nhwc --bias --split-k 0 2",
    "conv3d -c 4 -k 8 --size 4 --filter 1x3x3 --fp8",
    "conv_transpose1d -c 8 -k 8 --size 9 --filter 4 --stride 2 --groups 1 8 --bias",
    "conv_transpose2d -n 2 -c 16 -k 8 --size 3x4 --stride 2 --padding 1 --output-padding 1 --layout nchw "
    "nhwc",
    "conv_transpose3d -c 8 -k 4 --size 2 --filter 2 --stride 2",
    "conv_backward_data -c 8 -k 16 --size 9 6x7 --stride 1 2 --padding 1",
    "conv_backward_weight -n 2 -c 8 -k 16 --size 9 6x7 --stride 1 2 --padding 1 --dtype bf16 fp32 int8",
    "conv2d -c 4 -k 8 --size 5 --dtype fp32 int8",
    "gemm -m 24 -n 16 -k 32 --layout nn nt tn tt --dtype bf16 fp32 fp64 int8",
    "gemm -m 9 -n 16 -k 32 --batch 3 --bias --beta 2 --alpha 0.5 --activation relu gelu --multiplier "
    "--b-type e4m3",
    "contract --equation akb,ck->cab --sizes 4x8x16x8 --beta 0 1",
    "im2col -n 2 -c 3 --size 9 5x8 4x4x4 --padding 1 --stride 2",
    "col2im -c 9 --size 9 5x8 --filter 2 --dilation 2",
    "permute --shape 3x16x24 --dims 0x2x1 1x0x2 --scale",
    "moe_gemm -m 1 9 -e 4 --top-k 2 --hidden 64 --intermediate 32 --activation silu swigluoai relu2_no_mul",
    "moe_gemm -m 9 -e 4 --top-k 2 --hidden 64 --intermediate 160 --format fp8_block mxfp8 mxfp4 "
    "--layout rows preshuffled --quantize-activations",
    "grouped_gemm -m 9 -e 4 -n 16 -k 64 --format mxfp4 fp8_block int4 int8 nvfp4",
    "moe_gemm -m 9 -e 4 --top-k 2 --hidden 64 --intermediate 160 --format int4 int8 nvfp4",
    "route -m 9 -e 16 --top-k 2 --scoring softmax sigmoid --groups 1 4 --bias --renormalize",
    "quantize_mx -m 9 -k 64 --format mxfp8 mxfp8_e5m2 mxfp4",
    "dequantize_mx -m 9 -k 64 --format mxfp8 mxfp4",
    "quantize_block -m 130 -k 160 --block-rows 1 128",
    "quantize_tokens -m 5 -k 160 --format fp8 int8",
]


@pytest.fixture
def profile(capsys):
    """Returns the exit status, the output and the messages."""

    def run(text, *words, device="cpu"):
        try:
            status = command.main([*shlex.split(text), *QUICK, "--device", device, *map(str, words)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def results_of(output):
    return json.loads(output)["results"]


def test_every_operation_has_a_case():
    assert {case.split()[0] for case in CASES} == set(flags.KINDS)


@pytest.mark.parametrize("data", ["random", "integer"])
@pytest.mark.parametrize("case", CASES)
def test_every_candidate_is_timed_and_right(backend, profile, case, data):
    status, output, _ = profile(
        case, "--json", "--variants", "--vs", "torch", "--data", data, device=backend.device
    )
    rows = results_of(output)
    assert (status, {(row["status"], row["detail"]) for row in rows}) == (0, {("ok", "")})
    assert all(row["speedup"] > 0 for row in rows)
    has_variants = flags.KINDS[case.split()[0]].has_variants
    assert not has_variants or sum(not row["is_plan"] for row in rows) >= len(rows) / 2


@pytest.mark.parametrize("timer", ["graph", "eager", "host"])
def test_rates_follow_from_the_time_and_the_shape(backend, profile, timer):
    _, output, _ = profile(
        GEMM, "--json", "--vs", "torch", "--timer", timer, "--rotate", 1, device=backend.device
    )
    (row,) = results_of(output)
    moved, time = 2 * (3 * 64 + 16 * 64 + 3 * 16), row["microseconds"]
    assert row["tflop_per_s"] * time == pytest.approx(2 * 3 * 16 * 64 / 1e6)
    assert row["gb_per_s"] * time == pytest.approx(moved / 1e3)
    assert row["floor_share"] * time == pytest.approx(moved / 10e3)
    assert row["speedup"] * time == pytest.approx(row["torch_microseconds"])


def test_a_cases_name_is_the_arguments_that_give_it():
    parser = flags.make_parser()
    swept = [case for text in CASES for case in flags.sweep(flags.parse(parser, text.split()))]
    for case in (*swept, *(case for suite in suites.SUITES.values() for case in suite)):
        assert flags.sweep(flags.parse(parser, shlex.split(str(case)))) == [case]


def test_the_survey_is_a_hundred_different_shapes_and_always_the_same():
    assert len(set(suites.SUITES["survey"])) == 100
    assert survey.draw_survey() == suites.SUITES["survey"]


def test_a_sweeps_summary_counts_only_right_results():
    rows = [
        Row("near", microseconds=10.9, speedup=4.0),
        Row("near", is_plan=False, microseconds=10.0),
        Row("near", is_plan=False, microseconds=1.0, status="wrong"),
        Row("far", microseconds=11.1, speedup=0.25),
        Row("far", is_plan=False, microseconds=10.0, speedup=0.1),
        Row("broken", status="failed"),
    ]
    assert report.summary_of(rows) == [
        "Speed-up: geometric mean 1.00x, and least 0.25x in far",
        "The plan is within 10% of the best variant in 1 of 2 cases",
    ]
    assert report.summary_of(rows[:3]) == []


def spoil(monkeypatch, name, is_spoilt):
    """Makes one value wrong in the calls that `is_spoilt(number, options)` picks."""
    real, count = getattr(amdkern, name), iter(range(10**6))

    def spoilt(**options):
        result = real(**options)
        result.view(-1)[5] += is_spoilt(next(count), options) * result.abs().max() / 2
        return result

    monkeypatch.setattr(command.Trial, "timer", timer_on(spoilt))


def timer_on(function, timer=command.Trial.timer):
    def patched(trial, variant=None):
        real, trial._function = trial._function, function
        made = timer(trial, variant)
        trial._function = real
        return made

    return patched


@pytest.mark.parametrize("data", ["random", "integer"])
@pytest.mark.parametrize("case", [GEMM, "moe_gemm -m 9 -e 4 --top-k 2 --hidden 64 --intermediate 32"])
def test_a_result_that_goes_wrong_only_while_it_is_timed_is_caught(profile, monkeypatch, case, data):
    spoil(monkeypatch, case.split()[0], lambda number, options: number > 1)
    status, output, _ = profile(case, "--repeats", 2, "--data", data)
    assert status == 1
    assert " wrong: 1 of " in output
    assert "values; [0, 5] is " in output


def test_a_wrong_variant_is_never_saved(profile, monkeypatch, tmp_path):
    spoil(monkeypatch, "wvsplitk_gemm", lambda number, options: options.get("variant") != "portable")
    status, *_ = profile(GEMM, "--save", tmp_path / "best.json")
    assert (status, tuning.read(str(tmp_path / "best.json"))) == (
        1,
        {"cpu": {"gemm bf16 m=3 n=16 k=64": "portable"}},
    )


def test_a_case_that_fails_does_not_stop_a_sweep(profile):
    status, output, _ = profile("mxfp8_gemm -m 1 -n 8 -k 40 64 --csv")
    failed, fine = csv.DictReader(io.StringIO(output))
    assert (status, failed["status"], fine["status"]) == (1, "failed", "ok")
    assert "multiple of 32" in failed["detail"]


def test_an_interrupted_sweep_prints_what_is_done(profile, monkeypatch):
    def interrupt(number, options):
        if len(options["x"]) == 2:
            raise KeyboardInterrupt
        return False

    spoil(monkeypatch, "wvsplitk_gemm", interrupt)
    status, output, _ = profile("wvsplitk_gemm -m 1 2 -n 8 -k 8 --json")
    assert (status, [row["case"] for row in results_of(output)]) == (130, ["wvsplitk_gemm -m 1 -n 8 -k 8"])


SWEEP = "wvsplitk_gemm -m 1 2 3 4 -n 8 -k 8 --json"


def at_third_case(monkeypatch, act):
    real = command.Trial

    def trial(case, settings):
        if case.m == 3:
            act()
        return real(case, settings)

    monkeypatch.setattr(command, "Trial", trial)


def saved_rows(file):
    return [key.split()[2] for key in tuning.read(str(file))["cpu"]]


@pytest.fixture
def signals():
    """Sets a signal's handler for one test, since the tests may themselves run under nohup."""
    before = {}
    yield lambda number, handler: before.setdefault(number, signal.signal(number, handler))
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU"])
def test_a_signal_saves_and_prints_what_is_done(profile, monkeypatch, tmp_path, signals, name):
    def send():
        assert signal.getsignal(number) != signal.SIG_DFL, "it would end the tests"
        signal.raise_signal(number)

    def save(*arguments, real=tuning.save):
        if "m=2" in str(arguments[2]):  # the last save, which a second signal must not stop
            send()
        real(*arguments)

    number = getattr(signal, f"SIG{name}")
    signals(number, signal.SIG_DFL)
    at_third_case(monkeypatch, send)
    monkeypatch.setattr(saving, "REST", 10**9)
    monkeypatch.setattr(tuning, "save", save)
    status, output, _ = profile(SWEEP, "--save", tmp_path / "t.json")
    assert (status, saved_rows(tmp_path / "t.json")) == (128 + number, ["m=1", "m=2"])
    assert sum(row["is_plan"] for row in results_of(output)) == 2
    assert signal.getsignal(number) == signal.SIG_DFL


def test_a_hang_up_under_nohup_ends_nothing(profile, monkeypatch, tmp_path, signals):
    signals(signal.SIGHUP, signal.SIG_IGN)
    at_third_case(monkeypatch, lambda: signal.raise_signal(signal.SIGHUP))
    status, *_ = profile(SWEEP, "--save", tmp_path / "t.json")
    assert (status, len(saved_rows(tmp_path / "t.json"))) == (0, 4)


def test_a_crash_loses_nothing_that_was_done(profile, monkeypatch, tmp_path):
    def crash():
        assert saved_rows(tmp_path / "t.json") == ["m=1"]  # all that a kill would leave
        raise KeyError

    at_third_case(monkeypatch, crash)
    monkeypatch.setattr(saving, "REST", 10**9)
    with pytest.raises(KeyError):
        profile(SWEEP, "--save", tmp_path / "t.json")
    assert saved_rows(tmp_path / "t.json") == ["m=1", "m=2"]


@pytest.mark.parametrize(("sink", "wanted"), [("a closed pipe", 141), ("/dev/full", 2)])
def test_output_that_cannot_be_written_loses_nothing(profile, monkeypatch, tmp_path, sink, wanted):
    if sink == "a closed pipe":
        reader, sink = os.pipe()
        os.close(reader)
    with open(sink, "w", 1) as output, open(os.dup(output.fileno()), "w", 1) as messages:
        monkeypatch.setattr(sys, "stdout", output)
        monkeypatch.setattr(sys, "stderr", messages)
        status, *_ = profile(f"log {LOG}", "--save", tmp_path / "t.json")
        monkeypatch.undo()
    assert (status, len(saved_rows(tmp_path / "t.json"))) == (wanted, 3)


def test_results_are_printed_though_the_file_is_spoilt_meanwhile(profile, monkeypatch, tmp_path):
    at_third_case(monkeypatch, lambda: (tmp_path / "t.json").write_text("notes"))
    status, output, messages = profile(SWEEP, "--save", tmp_path / "t.json")
    assert (status, (tmp_path / "t.json").read_text()) == (2, "notes")
    assert sum(row["is_plan"] for row in results_of(output)) >= 3
    assert "t.json: it is not JSON" in messages


def test_a_run_with_no_result_writes_no_file(profile, tmp_path):
    status, *_ = profile("mxfp8_gemm -m 1 -n 8 -k 40", "--save", tmp_path / "t.json")
    assert (status, list(tmp_path.iterdir())) == (1, [])


def test_a_files_name_stays_text_in_the_suggested_command(profile, tmp_path):
    file = tmp_path / "MIOpenDriver's;$best.json"
    _, _, messages = profile(GEMM, "--save", file)
    assert shlex.split(messages)[-1] == f"AMDKERN_TUNING={file}"


def test_text_stays_text_in_a_spreadsheet(capsys):
    report.print_csv({"device": "@card"}, [Row("case", status="failed", detail="=1+1,\n")])
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (row["detail"], row["device"]) == ("'=1+1,\n", "'@card")


PASTED = "./bin/MIOpenDriver convfp16 -n 1 -c 8 -H 4 -W 4 -k 8 -F 1 -i 5"


@pytest.mark.parametrize(
    "text",
    [
        PASTED,
        f"'{PASTED}'",
        f"conv2d 'MIOpen(HIP): Command {PASTED}\r\n'",
        PASTED.replace("-", "\u2013"),
        PASTED.replace(" ", "\xa0"),
        PASTED.partition(" ")[2],
    ],
)
def test_a_pasted_command(profile, text):
    status, output, messages = profile(text)
    assert (status, messages) == (0, "amdkern profile: -i 5 is ignored\n")
    assert "\nconv2d -c 8 -k 8 --size 4 --dtype fp16\n" in output


def test_a_pasted_command_of_several_lines(profile):
    status, output, messages = profile(shlex.quote(PASTED.replace(" -H 4", "\n-H\n4")))
    assert (status, messages) == (0, "amdkern profile: line 1: -i 5 is ignored\n")
    assert "\nconv2d -c 8 -k 8 --size 4 --dtype fp16\n" in output


def test_a_gzipped_log(profile, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    status, output, _ = profile(str(tmp_path / "log.gz"), "--json")
    assert (status, [row["count"] for row in results_of(output)]) == (0, [2, 1, 1])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("cut.gz", lambda packed: packed[:-20], "cut.gz cannot be read: Compressed file ended"),
        ("spoilt.gz", lambda packed: packed[:10] + b"\xff" + packed[11:], "spoilt.gz cannot be read: "),
        ("plain.gz", gzip.decompress, "plain.gz cannot be read: Not a gzipped file"),
        ("packed.log", bytes, "a log must be text, or be named *.gz"),
        # The end is damaged, to show that it is never reached.
        ("long.gz", lambda packed: packed + gzip.compress(b"x" * 10**6)[:-9], "line 7: a line may have 1000"),
    ],
)
def test_a_compressed_log_that_cannot_be_read_is_refused(
    profile, monkeypatch, tmp_path, name, change, message
):
    monkeypatch.setattr(logs, "MAX_LINE", 1000)
    (tmp_path / name).write_bytes(change(gzip.compress(LOG.read_bytes(), mtime=0)))
    status, output, messages = profile(f"log {tmp_path / name}")
    assert (status, output) == (2, "")
    assert message in messages


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_log(profile, tmp_path, encoding):
    log = tmp_path / "MIOpenDriver.log"
    log.write_text(LOG.read_text().replace("the model", "le modèle"), encoding, newline="\r\n")
    for text in (f"log {log}", str(log)):
        status, output, messages = profile(text, "--json")
        assert (status, [row["count"] for row in results_of(output)]) == (0, [2, 1, 1])
        assert "line 5: skipped: bnorm" in messages
        assert len(json.loads(output)["notes"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matmul -m 1", "invalid choice: 'matmul'"),
        ("conv2d -c 8 -k 8", "required: --size"),
        ("conv2d -c 8 -k 8 --size 4x", "'' must be a whole number"),
        (f"{GEMM} -m 0", "'0' must be a whole number, from 1"),
        (f"{GEMM} --rate nan", "'nan' must be a number above 0"),
        ("wvsplitk_gemm " + " ".join(f"-{flag} {'1 ' * 50}" for flag in "mnk"), "the sweep has 125000 cases"),
        ("suite nothing", "there is no suite 'nothing', only decode"),
        ("log absent.log", "No such file or directory: 'absent.log'"),
        (f"log {ROOT / 'LICENSE'}", "there is no `MIOpenDriver conv ...`, ckProfiler or"),
        ("MIOpenDriver conv -F 8", "-F 8 names no direction"),
        ("MIOpenDriver convfp16 -n 1 -c 8 -H 4", "the command looks cut short; if it is whole, add -F 1"),
        ("MIOpenDriver convfp16 -F 1 -c 1,024", "-c 1,024 must be one whole number"),
        (f"{GEMM} --save {LOG}", "--save would overwrite"),
        (f"{GEMM} --save absent/best.json", "--save cannot write in"),
        (f"{GEMM} --save best.json --no-verify", "leave out --no-verify"),
    ],
)
def test_bad_arguments_are_named_and_nothing_runs(profile, text, message):
    status, output, messages = profile(text)
    assert (status, output) == (2, "")
    assert message in messages


def test_a_gpus_plans_follow_what_was_saved(tmp_path):
    env, file = amd.lane_model("gfx942"), tmp_path / "best.json"
    with LOG.open() as log:
        output = succeeds(
            "-m", "amdkern", "profile", "-", *QUICK, "--device", "cpu", "--save", file, env=env, stdin=log
        )
    assert "served by gfx942" in output
    assert all(
        name in output for name in ("uniform_128x64_split2", "mixed_128x128", "gradient_128x64", "general_64")
    )
    saved = tuning.read(str(file))["gfx942"]
    again = succeeds(
        "-m", "amdkern", "profile", LOG, *QUICK, "--device", "cpu", env={**env, "AMDKERN_TUNING": file}
    )
    assert len(saved) == 3
    # A short K may have room for fewer splits than were asked for.
    assert re.findall(r"  (\w+?)(?:_split\d+)? \(plan\)", again) == [
        each.partition("_split")[0] for each in saved.values()
    ]


def test_with_no_torch_it_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; from amdkern.__main__ import main; sys.exit(main())"
    done = run_python("-c", script, "profile", "suite")
    assert (done.returncode, "it needs torch" in done.stdout) == (2, True)
