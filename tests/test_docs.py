"""The docs' examples and the scripts of examples/ run."""

import doctest
import json
import re
import runpy
import shlex

import amdkern
import pytest
import torch
from amdkern.profiler import command
from support.processes import succeeds

from buildlib.tables import ROOT

OPERATIONS = ("wvsplitk_gemm", "conv2d", "mxfp8_gemm", "blockscale_gemm", "moe_gemm", "grouped_gemm")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page.name for page in PAGES if ">>>" in page.read_text()])
def test_a_pages_examples(page):
    names = {"torch": torch, "amdkern": amdkern}
    results = doctest.testfile(str(ROOT / "docs" / page), module_relative=False, globs=names)
    assert results.attempted
    assert not results.failed


def test_the_pages_links_lead_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for path, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text()):
            titles = re.findall(r"^#+ (.*)", (page.parent / (path or page.name)).read_text(), re.M)
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert not anchor or anchor in anchors, f"{page.name}: {path}#{anchor}"


@pytest.mark.parametrize(
    "line", [line for page in PAGES for line in re.findall(r"^amdkern profile (.*)", page.read_text(), re.M)]
)
def test_a_profile_command(line, tmp_path, monkeypatch):
    words = shlex.split(line.partition(" > ")[0], comments=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "miopen.log").write_text((ROOT / "tests/data/miopen.log").read_text())
    if words[0] == "suite":  # it takes a GPU minutes, and a CPU hours
        assert command.flags.sweep(command.flags.parse(command.flags.make_parser(), words))
    else:
        assert (
            command.main([*words, *shlex.split("--rotate 0 --warmup 0 --repeats 1 --bandwidth 1 --rate 1")])
            == 0
        )


def errors_in(output):
    return [float(error) for error in re.findall(r"relative error (\S+)", output)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operations_script(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    (error,) = errors_in(capsys.readouterr().out)
    assert error < 2**-7


def test_two_ranks_match_one_process():
    errors = errors_in(succeeds("examples/two_ranks.py"))
    assert len(errors) == 4
    assert all(error < 2**-7 for error in errors)


def test_the_benchmarks_record_the_profilers_times(tmp_path):
    results, chosen = (
        tmp_path / "results.json",
        "benchmarks/test_operations.py::test_suite[cpu: wvsplitk_gemm -m 1 -n 2560 -k 2560]",
    )
    succeeds("-m", "pytest", chosen, "--device=cpu", "--benchmark-json", results)
    (each,) = json.loads(results.read_text())["benchmarks"]
    assert each["stats"]["median"] * 1e6 == pytest.approx(each["extra_info"]["microseconds"])
    tables = succeeds("benchmarks/report.py", results, "--plot", tmp_path / "plot.svg")
    assert f"| {each['extra_info']['speedup']:.2f}x |" in tables
    assert f"{each['extra_info']['speedup']:.2f}</text>" in (tmp_path / "plot.svg").read_text()
