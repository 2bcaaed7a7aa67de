"""The fit of the cost model, on times that the model itself made."""

import json
import random
import re
from dataclasses import astuple, fields

import numpy as np
import pytest
from fit_costs import CHIPS, FITTED, START, Contest, Fit, Grid, compile_model
from support.processes import run_python

from buildlib.tables import ROOT


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return compile_model(tmp_path_factory.mktemp("model"))


def test_the_fit_and_the_plans_agree_on_their_fields():
    header = re.sub("//.*", "", (ROOT / "csrc/ops/tile/model.h").read_text())
    grid, rates = (re.findall(r"(\w+)[,;]", body) for body in re.findall(r"struct \{(.*?)\}", header, re.S))
    assert grid == [field.name for field in fields(Grid)]
    assert [name.partition("_")[0] for name in rates] == ["macs", "memory", "dequantize", *FITTED]
    rows = re.findall(
        r'RATES\("(\w+)", *(\S+), *(\S+), *(\S+),', (ROOT / "csrc/ops/tile/rates.def").read_text()
    )
    assert {name: tuple(map(float, sheet)) for name, *sheet in rows} == {
        name: astuple(chip)[1:] for name, chip in CHIPS.items()
    }


def test_a_fit_predicts_the_times_of_shapes_that_it_has_not_seen(model):
    rng, chip, truth = random.Random(0), CHIPS["gfx950"], START * np.linspace(0.8, 1.5, len(START))

    def contest():
        m, n, k = (int(2 ** rng.uniform(low, 13)) for low in (0, 8, 8))
        grids = [
            Grid(256, 1, m, n, k, rows, 128, splits, k / splits, 128, 256, 8, 8, 8, 1, 0, 0)
            for rows, splits in ((16, 1), (64, 4), (128, 1))
        ]
        times = model(np.array([astuple(grid) for grid in grids], dtype=float), chip, truth)
        return Contest([grids[i] for i in times.argsort()], sorted(times))

    seen, unseen = (Fit(model, chip, [contest() for _ in range(60)]) for _ in range(2))
    before, after = (
        float(re.search(r"error (.*)%", unseen.verdict(rates))[1])
        for rates in (START, seen.solve(START, 1e-4, 2))
    )
    assert after < 3 < before


@pytest.mark.parametrize("text", ["", json.dumps({"target": "gfx942"})])
def test_timings_that_cannot_be_read_are_named(tmp_path, text):
    (tmp_path / "times.json").write_text(text)
    done = run_python("benchmarks/fit_costs.py", tmp_path / "times.json")
    assert done.returncode == 2
    assert "times.json cannot be fitted to" in done.stdout
