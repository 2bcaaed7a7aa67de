"""The judge of plans against AITER's winners, on small tables in AITER's format."""

from math import ceil, comb

import pytest
import versus_aiter
from aiter_tables import Experts, Gemm, TableError, Winner, winners_in
from floors import DATA_SHEETS, WHOLE_RATES, Tiling, gemm_floor, gemm_terms, mean_tiles

BLOCKS, FP4, EXPERTS = "a8w8_blockscale_tuned_gemm.csv", "a4w4_blockscale_tuned_gemm.csv", "tuned_fmoe.csv"
GEMM_HEAD = "gfx,cu_num,M,N,K,splitK,us,kernelName\n"
EXPERT_HEAD = "cu_num,token,model_dim,inter_dim,expert,topk,q_dtype_a,q_dtype_w,q_type,use_g1u1,block_m,us\n"


def checkout(folder, tables):
    configs = folder / "aiter" / "configs"
    configs.mkdir(parents=True)
    for name, text in tables.items():
        (configs / name).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    ("table", "name", "split", "winner"),
    [
        (BLOCKS, "a8w8_blockscale_1x128x128_256x16x64x256_16x16_v1", 2, Winner(9, 16, 64, 4, 256)),
        (BLOCKS, "a8w8_blockscale_cktile_192x256x128_4x2x1", 0, Winner(9, 192, 256, 1, 128)),
        (BLOCKS, "flydsl_gemm_t32x64x256_split_k3_w2", 0, Winner(9, 32, 64, 3, 256)),
        (BLOCKS, "_ZN5aiter9gemm_48x128E", 3, Winner(9, 48, 128, 3)),
        (FP4, "_ZN5aiter9gemm_32x128E", 3, Winner(9, 32, 128, 8)),
        (BLOCKS, "triton", 0, Winner(9)),
    ],
)
def test_a_tile_is_read_from_its_kernels_name(tmp_path, table, name, split, winner):
    tables = {table: f"{GEMM_HEAD}gfx950,256,32,512,4096,{split},9,{name}\n"}
    assert list(winners_in(checkout(tmp_path, tables)).values()) == [winner]


def test_only_the_fastest_timed_entry_of_a_known_card_counts(tmp_path):
    rows = ["gfx942,304,8.0,512,4096,0,7,a", "gfx942,304,8,512,4096,0,6,b", "gfx942,304,8,512,4096,0,8,c"]
    rows += ["gfx942,304,8,512,4096,0,-1,d", "gfx942,304,9,512,4096,0,inf,e", "gfx942,80,8,512,4096,0,1,f"]
    saved_on_windows = "\ufeff" + (GEMM_HEAD + "\n".join(rows) + "\n,,\n").replace("\n", "\r\n").replace(
        ",", ", "
    )
    tables = {BLOCKS: saved_on_windows, "untuned_fmoe.csv": "token\n1\n"}
    assert winners_in(checkout(tmp_path, tables)) == {Gemm("MI325X", "fp8 blocks", 8, 512, 4096): Winner(6)}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "no tuned tables in aiter/configs"),
        ({BLOCKS: "gfx;cu_num\ngfx942;304\n"}, "tuned_gemm.csv has no column 'cu_num'"),
        ({BLOCKS: GEMM_HEAD + "gfx942,304,0,512,4096,0,7,a\n"}, "line 2: M is '0'"),
    ],
)
def test_a_table_that_cannot_be_read_is_named(tmp_path, tables, message):
    with pytest.raises(TableError, match=message):
        winners_in(checkout(tmp_path, tables))


def test_a_large_products_floor_is_the_data_sheets_peak():
    terms = gemm_terms(DATA_SHEETS["MI325X"], 304 * 128, 8192, 8192, 16, Tiling(128, 128, 1, 16))
    teraflops = 2 * 304 * 128 * 8192**2 / gemm_floor(terms, 304 * 128 * 8192, 1) / 1e6
    assert teraflops == pytest.approx(1307.4, rel=1e-3)


@pytest.mark.parametrize(
    ("tokens", "chance", "rows"), [(1, 0.1, 16), (40, 0.3, 4), (600, 0.05, 32), (9, 1, 4)]
)
def test_an_experts_tiles_are_a_binomial_mean(tokens, chance, rows):
    each = (
        comb(tokens, i) * chance**i * (1 - chance) ** (tokens - i) * ceil(i / rows) for i in range(tokens + 1)
    )
    assert mean_tiles(tokens, chance, rows) == pytest.approx(sum(each))


def test_a_verdict_follows_the_winners_time_and_tile():
    call = Gemm("MI355X", "MXFP4", 8192, 8192, 8192)
    assert versus_aiter.judge_gemm(call, Winner(500, 256, 256), WHOLE_RATES) == versus_aiter.Verdict(
        False, False, False
    )
    assert versus_aiter.judge_gemm(call, Winner(50), WHOLE_RATES).loses
    assert versus_aiter.judge_gemm(call, Winner(50, 256, 256), WHOLE_RATES) is None
    layer = Experts("MI355X", "bf16", 16384, 4096, 1024, 8, 2)
    assert [versus_aiter.judge_experts(layer, Winner(9000, rows)).is_taller for rows in (16, 256)] == [
        True,
        False,
    ]


def test_the_report_has_a_row_for_each_family(tmp_path, capsys):
    tables = {
        BLOCKS: GEMM_HEAD + "gfx950,256,32,512,4096,0,90,triton\ngfx950,256,64,512,4096,0,1.6,triton\n",
        EXPERTS: EXPERT_HEAD + "304,1,4096,512,8,2,torch.bfloat16,torch.bfloat16,QuantType.No,1,32,90\n",
    }
    versus_aiter.report(winners_in(checkout(tmp_path, tables)))
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| MI355X | fp8 blocks | 17 to 256 | 2 | 50.0% |  |  |  |",
        "| MI325X | experts, bf16 | 1 to 16 | 1 | 0.0% | 0.0% |  | 0.0% |",
    ]
