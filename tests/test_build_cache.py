"""A compiled object is used again only while everything that made it is the same, in whichever checkout."""

import os
import shutil
import time

import pytest
from support.processes import need, plant, run_python, run_script, write_program

from buildlib import cache
from buildlib.tables import ROOT

BUILD = """
import ctypes
from buildlib.jobs import ROOT, Job, version_of
job = Job(["./cc", "-shared", "-Ifirst", "-Isecond", "main.c"], ROOT / "build/main.so", version_of("./cc"))
job.run()
print(ctypes.CDLL(job.output).answer())
"""
COMPILER = """
[ "$1" = --version ] && exec echo "release 1"
echo compiled >> log
cc "$@" || exit
[ ! -e edit ] || mv edit second/answer.h
"""


@pytest.fixture
def checkout(tmp_path):
    def make(name):
        tree = tmp_path / name
        shutil.copytree(ROOT / "buildlib", tree / "buildlib")
        for folder in ("first", "second"):
            (tree / folder).mkdir()
        (tree / "second/answer.h").write_text("#define ANSWER 1\n")
        (tree / "main.c").write_text("#include <answer.h>\nint answer(void) { return ANSWER; }\n")
        write_program(tree / "cc", COMPILER)
        return tree

    return make


def build(tree, **env):
    """What the library returns, and whether the compiler ran."""
    (tree / "log").write_text("")
    answer = run_script(BUILD, cwd=tree, env={"AMDKERN_BUILD_CACHE": tree.parent / "cache", **env})
    return int(answer), bool((tree / "log").read_text())


def test_another_checkout_and_an_earlier_version_need_no_compiler(checkout):
    one, other = checkout("one"), checkout("other")
    assert [build(one), build(one), build(other)] == [(1, True), (1, False), (1, False)]
    plant(other / "second/answer.h", "1", "2")
    assert [build(other), build(one)] == [(2, True), (1, False)]
    plant(other / "second/answer.h", "2", "1")
    assert build(other) == (1, False)


@pytest.mark.parametrize(
    ("change", "env", "answer"),
    [
        (lambda tree: plant(tree / "main.c", "return ANSWER", "return -ANSWER"), {}, -1),
        (lambda tree: (tree / "first/answer.h").write_text("#define ANSWER 3\n"), {}, 3),
        (lambda tree: plant(tree / "cc", "release 1", "release 2"), {}, 1),
        (lambda tree: None, {"CPATH": "third"}, 1),
    ],
    ids=["a source", "a header that hides another", "the compiler", "the compiler's environment"],
)
@pytest.mark.parametrize("where", ["one", "other"])
def test_a_change_compiles_again(checkout, change, env, answer, where):
    trees = {name: checkout(name) for name in ("one", "other")}
    build(trees["one"])
    change(trees[where])
    assert build(trees[where], **env) == (answer, True)


def test_nothing_is_kept_of_a_source_that_was_edited_while_it_compiled(checkout):
    tree = checkout("one")
    (tree / "edit").write_text("#define ANSWER 2\n")
    assert [build(tree), build(tree)] == [(1, True), (2, True)]


def test_a_damaged_entry_or_a_cache_that_cannot_be_written_only_costs_time(checkout, tmp_path):
    build(checkout("one"))
    (entry,) = tmp_path.glob("cache/*/*.zip")
    content = entry.read_bytes()
    entry.write_bytes(content[:200] + bytes(50) + content[250:])
    assert build(checkout("other")) == (1, True)
    assert build(checkout("third"), AMDKERN_BUILD_CACHE=entry) == (1, True)


def test_the_cache_drops_old_entries_and_nothing_that_it_did_not_make(tmp_path, monkeypatch):
    monkeypatch.setenv("AMDKERN_BUILD_CACHE", str(tmp_path))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/own").touch()
    cache.keep("a" * 64, "0" * 64, {})
    long_ago = time.time() - (cache.DAYS_KEPT + 1) * 24 * 3600
    for path in tmp_path.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    for version in range(cache.VERSIONS_KEPT + 2):
        cache.keep("b" * 64, str(version) * 64, {})
    cache.remove_unused()
    kept = {folder.name: len(list(folder.iterdir())) for folder in tmp_path.iterdir()}
    assert kept == {"notes": 1, "b" * 64: cache.VERSIONS_KEPT}


def test_a_clean_verdict_of_clang_tidy_does_not_hide_another_checkouts_fault(checkout, tmp_path):
    need(shutil.which("clang-tidy-22"), "clang-tidy 22")
    script = "from buildlib.lint_c import *; verdict('main', tables.ROOT / 'csrc/main.c', ['-Icsrc']).run()"
    logs = []
    for name, body in (("one", "(x)"), ("other", "x")):
        tree = checkout(name)
        shutil.copy(ROOT / ".clang-tidy", tree)
        (tree / "csrc").mkdir()
        (tree / "csrc/main.c").write_text("#include <twice.h>\n")
        (tree / "csrc/twice.h").write_text(f"#define TWICE(x) (2 * {body})\n")
        logs.append(
            run_python("-c", script, cwd=tree, env={"AMDKERN_BUILD_CACHE": tmp_path / "cache"}).stdout
        )
    assert logs[0] == ""
    assert "bugprone-macro-parentheses" in logs[1]
