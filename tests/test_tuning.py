"""Tuning files: plans follow them, and no fault in one costs more than a warning."""

import json
import os

import amdkern
import pytest
import torch
from amdkern._api import tuning
from support.processes import run_script

from buildlib.tables import ROOT

VERSION_1 = ROOT / "tests" / "data" / "tuning_v1.json"


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def plans(target):
    """One for each kind of key."""
    codes, scales = amdkern.quantize_mx(empty(256, 512).zero_())
    routes = torch.ones(64, 2), torch.zeros(64, 2, dtype=torch.int32)
    calls = [
        (amdkern.wvsplitk_gemm, empty(1, 512), empty(256, 512)),
        (amdkern.conv2d, empty(2, 64, 9, 16), empty(32, 64, 3, 1), None, (1, 2), (1, 0)),
        (amdkern.mxfp8_gemm, codes[:4], codes, scales[:4], scales),
        (amdkern.moe_gemm, empty(64, 128), empty(4, 64, 128), empty(4, 128, 32), *routes),
        (amdkern.grouped_gemm, empty(8, 128), empty(4, 64, 128), torch.zeros(4, dtype=torch.int32)),
    ]
    return [amdkern.explain(*call, target=target) for call in calls]


@pytest.fixture(autouse=True)
def _untuned_afterwards():
    yield
    tuning.use(None)


@pytest.mark.filterwarnings("error")
def test_plans_follow_a_file_of_version_1():
    defaults, saved = plans("gfx942"), json.loads(VERSION_1.read_text())["variants"]["gfx942"].values()
    tuning.follow(str(VERSION_1))
    for default, tuned, variant in zip(defaults, plans("gfx942"), saved, strict=True):
        assert f"variant {variant}" in tuned
        assert f"variant {variant}" not in default
    named = amdkern.explain(
        "wvsplitk_gemm", empty(1, 512), empty(256, 512), variant="lanes_t2", target="gfx942"
    )
    assert "variant lanes_t2" in named
    assert "variant lanes_t1" in amdkern.explain(
        "wvsplitk_gemm", empty(1, 512), empty(8, 512), target="gfx942"
    )


def test_another_chips_file_warns_once_and_leaves_the_defaults():
    defaults = plans("gfx1201")
    tuning.follow(str(VERSION_1))
    with pytest.warns(
        RuntimeWarning, match="is for gfx942, so plans for gfx1201 keep their defaults"
    ) as caught:
        assert plans("gfx1201") == defaults
    assert len(caught) == 1


def test_a_variant_that_this_release_lacks_warns_and_leaves_the_default(tmp_path):
    defaults, file = plans("gfx942"), tmp_path / "old.json"
    file.write_text(VERSION_1.read_text().replace("matrix_wide", "gone"))
    tuning.follow(str(file))
    with pytest.warns(RuntimeWarning, match="not followed for gemm bf16 m=1 n=256 k=512: variant is 'gone'"):
        assert plans("gfx942")[0] == defaults[0]


DAMAGES = {
    "cut short": (lambda text: text[:100], "not JSON"),
    "empty": (lambda text: "", "not JSON"),
    "binary": (lambda text: "\x00\xff\x07", "not JSON"),
    "deep": (lambda text: "[" * 100_000, "not JSON"),
    "a list": (lambda text: "[1]", "did not write it"),
    "another program's": (lambda text: '{"version": 1, "variants": {}}', "did not write it"),
    "newer": (lambda text: text.replace('"version": 1', '"version": 3'), "its version is 3"),
    "no times": (lambda text: text.replace('"version": 1', '"version": 2'), 'its "times" must give'),
    "no name": (lambda text: text.replace('"matrix_wide"', "7"), "the name of a variant"),
    "a null in a name": (lambda text: text.replace("matrix_wide", "a\\u0000"), "the name of a variant"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_warns_and_leaves_the_defaults(tmp_path, damage):
    (change, reason), defaults, file = DAMAGES[damage], plans("gfx942"), tmp_path / "damaged.json"
    file.write_text(change(VERSION_1.read_text()))
    with pytest.warns(RuntimeWarning, match=f"damaged.json is ignored, .*{reason}"):
        tuning.follow(str(file))
    assert plans("gfx942") == defaults


def test_a_file_that_an_editor_saved_again_still_opens(tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "edited").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
        assert tuning.read(str(tmp_path / "edited")) == tuning.read(str(VERSION_1))


def test_saving_keeps_other_problems_and_targets(tmp_path):
    file = tmp_path / "tuning.json"
    file.write_text(VERSION_1.read_text())
    before = tuning.read(str(file))["gfx942"]
    first, second, *_ = before
    tuning.save(str(file), "gfx942", {first: "lanes_t4", second: None})
    tuning.save(str(file), "cpu", {first: "portable"})
    del before[second]
    assert tuning.read(str(file)) == {"gfx942": {**before, first: "lanes_t4"}, "cpu": {first: "portable"}}
    assert list(tmp_path.iterdir()) == [file]


def test_processes_that_save_at_once_lose_nothing(tmp_path):
    file, link = tmp_path / "tuning.json", tmp_path / "elsewhere" / "link.json"
    link.parent.mkdir()
    link.symlink_to(file)
    run_script(f"""
        import multiprocessing
        from amdkern._api import tuning

        def work(rank):
            path = {(str(file), str(link))}[rank % 2]
            barrier.wait()
            for case in range(20):
                tuning.save(path, "gfx942", {{f"{{rank}} {{case}}": "portable"}})

        forking = multiprocessing.get_context("fork")
        barrier = forking.Barrier(8)
        for rank in range(8):
            forking.Process(target=work, args=[rank]).start()
    """)
    assert len(tuning.read(str(file))["gfx942"]) == 160


def test_saving_keeps_what_the_files_owner_did_to_it(tmp_path):
    file = tmp_path / "joined.json"
    file.write_text(
        '{"format": "amdkern-tuning", "version": 1, "note": "mine", '
        '"variants": {"cpu": {"a": "one"}, "cpu": {"b": "two"}}}'
    )
    file.chmod(0o660)
    tuning.save(str(file), "cpu", {"c": "three"})
    stored = json.loads(file.read_text())
    assert (stored["note"], stored["variants"]) == ("mine", {"cpu": {"a": "one", "b": "two", "c": "three"}})
    assert file.stat().st_mode & 0o777 == 0o660


def test_a_save_that_cannot_finish_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    file = tmp_path / "tuning.json"
    file.write_text(VERSION_1.read_text())
    monkeypatch.setattr(tuning, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="would be larger than"):
        tuning.save(str(file), "cpu", {"k" * 1000: "portable"})
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="the disk is full"):
        tuning.save(str(file), "cpu", {"k": "portable"})
    assert (file.read_text(), list(tmp_path.iterdir())) == (VERSION_1.read_text(), [file])


def test_the_variable_names_the_file_that_calls_follow(tmp_path):
    file = tmp_path / "tuning.json"
    tuning.save(str(file), "cpu", {"gemm fp16 m=1 n=1 k=8": "portable"})
    script = "import amdkern, numpy; x = numpy.ones((1, 8), 'e'); print(amdkern.linear(x, x))"
    followed = run_script(script, env={"AMDKERN_TUNING": file, "AMDKERN_LOG": 1})
    assert "variant portable" in followed
    assert "[[8.]]" in followed
    missing = run_script(script, env={"AMDKERN_TUNING": tmp_path / "absent"})
    assert "absent is ignored" in missing
    assert "[[8.]]" in missing


def test_the_environment_can_turn_batch_invariance_on():
    script = "import amdkern; print(amdkern.is_batch_invariant())"
    for value, wanted in (("1", "True"), ("0", "False")):
        assert wanted in run_script(script, env={"AMDKERN_BATCH_INVARIANT": value})


def test_a_file_cannot_break_batch_invariance():
    amdkern.set_batch_invariant(True)
    try:
        untuned = plans("gfx942")
        tuning.follow(str(VERSION_1))
        assert plans("gfx942") == untuned
    finally:
        amdkern.set_batch_invariant(False)
    assert plans("gfx942") != untuned
