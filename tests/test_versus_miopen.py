"""The judge of convolutions against MIOpen's times, on a small find-db."""

import bz2

import pytest
from versus_miopen import Convolution, floor_of, times_in

KEY = "64-56-56-3x3-128-28-28-32-1x1-2x2-1x1-0-NCHW-BF16-F"
CONV = Convolution(32, 64, 128, 1, (56, 56), (3, 3), (1, 1), (2, 2), (1, 1), "NCHW")


def find_db(folder, text):
    (folder / "db.bz2").write_bytes(bz2.compress(text.encode()))
    return folder / "db.bz2"


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_fastest_solver_of_a_forward_problem_counts(tmp_path, start, end):
    lines = [f"{KEY}=Slow:0.5,0,Gemm;Quick:0.125,64,Igemm", f"{KEY[:-1]}B=Backward:0.01,0,Gemm", ""]
    assert list(times_in(find_db(tmp_path, start + end.join(lines)))) == [(CONV, 125)]


def test_a_line_with_no_time_is_named(tmp_path):
    with pytest.raises(ValueError, match="line 2: a solver has no time"):
        list(times_in(find_db(tmp_path, f"\n{KEY}=Broken")))


def test_a_large_convolutions_floor_is_near_the_data_sheets_peak():
    conv = Convolution(64, 1024, 1024, 1, (64, 64), (3, 3), (1, 1), (1, 1), (1, 1), "NHWC")
    assert 0.9 * 1307.4 < 2 * 64**3 * 1024**2 * 9 / floor_of(conv) / 1e6 < 1307.4
