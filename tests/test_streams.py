"""Streams and graphs, which need a real GPU."""

import amdkern
import pytest
import torch
from amdkern import conv2d, workspace_size, wvsplitk_gemm
from support import moe, scaled
from support.convolution import assert_conv_close
from support.foreign import Foreign
from support.processes import run_script
from support.tensors import Backend, assert_close, assert_exact, integers

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and amdkern.device_info().target), reason="needs a GPU"
)
GPU = Backend("any", "cuda", "any")


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


@pytest.mark.parametrize("tokens", [1, 4, 16])
def test_a_graph_captured_on_a_side_stream_follows_its_input(tokens):
    x, weight, graph = normal(tokens, 2048), normal(512, 2048), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = wvsplitk_gemm(x, weight)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(result, x, weight)


def test_the_very_first_call_may_be_captured():
    run_script("""
        import torch, amdkern
        x, graph = torch.ones(1, 64, device="cuda", dtype=torch.float16), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = amdkern.wvsplitk_gemm(x, x)
        x.fill_(2)
        graph.replay()
        assert result.item() == 256
    """)


def test_three_graphs_share_a_pool_and_a_dirty_workspace():
    weight, workspace, pool = normal(300, 4096), normal(1024), torch.cuda.graph_pool_handle()
    captured = []
    for tokens in (1, 3, 12):
        x, graph = normal(tokens, 4096), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            captured.append((graph, x, wvsplitk_gemm(x, weight, workspace=workspace)))
    for graph, x, result in (*captured, *reversed(captured)):
        workspace.fill_(torch.nan)
        result.fill_(torch.nan)
        graph.replay()
        assert torch.equal(result, wvsplitk_gemm(x, weight))


@pytest.mark.parametrize("named", [False, True])
def test_a_call_waits_for_earlier_work_on_its_stream(named):
    x, weight, side = normal(2, 512), normal(64, 512), torch.cuda.Stream()
    out = wvsplitk_gemm(x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        x.normal_()
        if not named:
            wvsplitk_gemm(x, weight, out=out)
    if named:
        wvsplitk_gemm(x, weight, out=out, stream=side.cuda_stream)
    torch.cuda.synchronize()
    assert_close(out, x, weight)


@pytest.mark.parametrize("tokens", [1, 4, 16])
def test_overlapped_launches_see_each_others_results(tokens):
    """Each call permutes the last one's output. The final call takes it as its weight."""
    size, steps = 2048, 201
    order = torch.randperm(size, device="cuda")
    weight = torch.eye(size, device="cuda", dtype=torch.bfloat16)[order]
    start = integers(tokens, size, dtype=torch.bfloat16).cuda()
    buffers, graph = [start.clone(), torch.empty_like(start)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for step in range(steps):
            wvsplitk_gemm(buffers[step % 2], weight, out=buffers[1 - step % 2])
        result = wvsplitk_gemm(start, buffers[1], out_dtype=torch.float32)
    graph.replay()
    wanted = start
    for _ in range(steps):
        wanted = wanted[:, order]
    assert torch.equal(buffers[1], wanted)
    assert_exact(result, start, wanted)


def test_another_librarys_tensor_is_told_the_stream():
    x, weight, side = normal(2, 64), Foreign(normal(8, 64)), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        assert_close(wvsplitk_gemm(x, weight), x, weight.owner)
    assert weight.stream == side.cuda_stream


def test_torch_work_is_ordered_before_a_call_on_another_librarys_stream():
    x, weight, out = normal(2, 512), normal(64, 512), normal(2, 64)
    wvsplitk_gemm(x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        weight.normal_()
        wvsplitk_gemm(Foreign(x), weight, out=Foreign(out))
    torch.cuda.synchronize()
    assert_close(out, x, weight)


def test_a_call_allocates_its_result_alone():
    x, weight = normal(4, 512), normal(64, 768)[:, :512]
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    wvsplitk_gemm(x, weight)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


def test_a_failed_allocation_leaves_the_library_usable():
    x = normal(1, 8)
    with pytest.raises(torch.OutOfMemoryError):
        wvsplitk_gemm(x.expand(2**20, 8), x.expand(2**20, 8))
    assert_close(wvsplitk_gemm(x, x), x, x)


@pytest.mark.parametrize("own_workspace", [False, True])
def test_convolutions_replay_from_one_pool_with_a_dirty_workspace(own_workspace):
    weight, pool, captured = normal(24, 256, 3, 3), torch.cuda.graph_pool_handle(), []
    inputs = [normal(1, 256, side, side) for side in (5, 8, 40)]
    dirty = normal(max(workspace_size(conv2d, x, weight, padding=1) for x in inputs) // 2)
    for x in inputs:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, stream=torch.cuda.Stream()):
            captured.append(
                (graph, x, conv2d(x, weight, padding=1, workspace=dirty if own_workspace else None))
            )
    for graph, x, result in (*captured, *reversed(captured)):
        dirty.fill_(torch.nan)
        x.normal_()
        graph.replay()
        assert_conv_close(result, x, weight, padding=1)


def test_overlapped_convolutions_see_each_others_results_through_one_workspace():
    """Each call moves the image one pixel along, and the channels one place."""
    weight = torch.zeros(128, 128, 3, 3, device="cuda", dtype=torch.bfloat16)
    weight[:, :, 1, 0] = torch.eye(128).roll(1, 0)
    start, steps = normal(1, 128, 8, 64), 40
    workspace, graph, x = (
        normal(workspace_size(conv2d, start, weight, padding=1) // 2),
        torch.cuda.CUDAGraph(),
        start,
    )
    with torch.cuda.graph(graph):
        for _ in range(steps):
            x = conv2d(x, weight, padding=1, workspace=workspace)
    graph.replay()
    assert torch.equal(x[..., steps:], start.roll(steps, 1)[..., :-steps])


def test_scratch_on_a_named_stream_is_not_handed_to_other_work():
    x, weight, side = normal(1, 64, 32, 32), normal(64, 64, 3, 3), torch.cuda.Stream()
    out, size = conv2d(x, weight).zero_(), workspace_size(conv2d, x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
    conv2d(x, weight, out=out, stream=side.cuda_stream)
    others = [torch.zeros(size, device="cuda", dtype=torch.uint8) for _ in range(8)]
    torch.cuda.synchronize()
    assert not any(other.any() for other in others)
    assert_conv_close(out, x, weight)


def test_quantisers_replay_in_a_graph():
    x, graph = normal(130, 256), torch.cuda.CUDAGraph()

    def convert():
        data, scale = amdkern.quantize_block(x, (128, 128))
        return amdkern.dequantize_mx(*amdkern.quantize_mx(x)), data.view(torch.uint8), scale

    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        results = convert()
    x.normal_()
    graph.replay()
    assert all(torch.equal(replayed, fresh) for replayed, fresh in zip(results, convert(), strict=True))


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize(("format", "quantizes"), [("plain", False), ("e2m1", True)])
def test_an_expert_layers_graph_replays_with_other_routing(format, quantizes, tokens):
    case = moe.layer(GPU, tokens, 8, format=format, quantize_activations=quantizes)
    workspace, graph = normal(workspace_size(amdkern.moe_gemm, **case.arguments())), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = case(workspace=workspace)
    for low, high in ((0, 8), (7, 8), (-1, 10)):
        case.ids.random_(low, high)
        workspace.fill_(torch.nan)
        graph.replay()
        case.assert_exact(result)


@pytest.mark.parametrize("tokens", [4, 200])
def test_a_scaled_gemms_graph_follows_its_input(tokens):
    a, b, graph = scaled.mx(GPU, (tokens, 1024)), scaled.mx(GPU, (136, 1024)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = scaled.call(amdkern.mxfp8_gemm, a, b, split_k=2)
    for _ in range(2):
        a.scale += 1
        a.values *= 2
        graph.replay()
        scaled.assert_exact(result, a, b)
