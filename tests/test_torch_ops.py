"""torch.ops.amdkern, and replaced models under torch's compiler, autocast, copying and gradients."""

import copy
import io
import pickle

import amdkern
import amdkern.torch_ops
import pytest
import torch
import torch.nn.functional as F
from amdkern.nn import QuantLinear, replace
from support.processes import run_script

ops = torch.ops.amdkern


def calls_on(device, dtype):
    """For each operator, some calls: its arguments and its keywords."""

    def new(*shape):
        return torch.randn(shape, device=device, dtype=dtype)

    def last(*shape):
        return new(shape[0], *shape[2:], shape[1]).movedim(-1, 1)

    (a, a_scale), (b, b_scale) = amdkern.quantize_mx(new(2, 3, 64)), amdkern.quantize_mx(new(5, 64), "mxfp4")
    codes, scales = amdkern.quantize_block(new(5, 160), (128, 128))
    rows, row_scales = amdkern.quantize_block(new(3, 160))
    ids = torch.tensor([[0, 2], [1, -1], [2, 0]], device=device)
    layer = new(3, 32), new(3, 64, 32) / 4, new(3, 32, 32) / 4, new(3, 2).float(), ids
    (w1, w1_scale), (w2, w2_scale) = (amdkern.quantize_mx(each) for each in layer[1:3])
    one, int4 = torch.ones(1, device=device), amdkern.quantize(new(5, 64), "int4", block=(1, 32))
    return {
        "linear": [
            ((new(2, 3, 16), new(8, 16), new(8)), {}),
            ((new(20, 2, 16).transpose(0, 1), new(8, 16)), {}),
        ],
        "quant_linear": [
            ((new(2, 3, 64), int4.data, new(5), int4.scale), {"format": "int4", "zero": int4.zero}),
            ((new(512, 64), int4.data, None, int4.scale), {"format": "int4", "block": (1, 32)}),
        ],
        "wvsplitk_gemm": [
            ((new(16), new(8, 16), new(8)), {"out_dtype": torch.float32}),
            ((new(3, 160), codes), {"weight_scale": one}),
            ((new(3, 16), new(8, 16)), {"activation": "gelu", "residual": new(3, 8)}),
        ],
        "gemm": [
            (
                (new(2, 3, 16), new(16, 8), new(8)),
                {"alpha": 0.5, "residual": new(3, 8), "multiplier": new(2, 1, 1)},
            ),
            ((new(16), new(2, 8, 16).mT), {"activation": "silu", "out_dtype": torch.float32}),
        ],
        "contract": [
            (("akb,ck->cab", new(2, 16, 3), new(8, 16)), {"residual": new(8, 2, 3), "beta": 2.0}),
            (("ii,...i", new(4, 4), new(2, 4)), {}),
        ],
        "mxfp8_gemm": [
            ((a, b, a_scale, b_scale, new(5)), {}),
            ((new(3, 64), b, None, b_scale), {"split_k": 2}),
        ],
        "blockscale_gemm": [((rows, codes, row_scales, scales, new(5)), {"out_dtype": dtype})],
        "conv1d": [((new(2, 8, 9), new(4, 4, 3), new(4), 2, 1, 1, 2), {}), ((new(8, 9), last(4, 8, 3)), {})],
        "conv2d": [
            (
                (last(2, 8, 5, 6), new(4, 8, 3, 2), new(4)),
                {"activation": "silu", "residual": new(2, 4, 3, 5)},
            ),
            ((new(1, 8, 5, 6), last(4, 8, 3, 2)), {"padding": "same", "dilation": (2, 1)}),
            ((new(8, 3, 3), new(1, 8, 3, 3)), {}),
        ],
        "conv3d": [((last(1, 8, 3, 4, 5), new(4, 8, 2, 2, 2)), {"padding": (1, 0, 1)})],
        "conv_transpose1d": [
            ((new(2, 4, 5), new(4, 3, 4), new(6), 2, 1, 1, 2), {}),
            ((new(4, 5), last(4, 3, 2)), {}),
        ],
        "conv_transpose2d": [
            ((last(2, 4, 3, 2), new(4, 3, 3, 2), new(3)), {"stride": (2, 3), "dilation": 2})
        ],
        "conv_transpose3d": [
            ((new(1, 4, 2, 3, 2), last(4, 3, 2, 2, 2)), {"stride": 2, "padding": (1, 0, 1)})
        ],
        "conv_backward_data": [
            (((2, 3, 8, 7), new(4, 3, 3, 3), last(2, 4, 4, 4), 2, 1), {}),
            (((2, 6, 9), new(4, 3, 3), new(2, 4, 5)), {"dilation": 2, "groups": 2}),
        ],
        "conv_backward_weight": [
            ((last(2, 3, 8, 7), (4, 3, 3, 3), new(2, 4, 4, 4), 2, 1), {}),
            (
                (new(2, 6, 9), (4, 3, 3), new(2, 4, 5)),
                {"dilation": 2, "groups": 2, "out_dtype": torch.float32},
            ),
        ],
        "moe_gemm": [
            (layer, {"w1_bias": new(3, 64), "w2_bias": new(3, 32), "activation": "swigluoai"}),
            (
                layer,
                {"apply_router_weight_on_input": True, "expert_map": torch.tensor([1, -1, 0], device=device)},
            ),
            ((layer[0], w1, w2, *layer[3:]), {"w1_scale": w1_scale, "w2_scale": w2_scale}),
        ],
        "grouped_gemm": [((new(7, 32), layer[1], ids.new_tensor([2, 2, 6]).int()), {"bias": new(3, 64)})],
        "im2col": [((new(2, 3, 5, 6), 3), {"padding": 1, "stride": (2, 1)}), ((last(1, 3, 9), 2, 3), {})],
        "col2im": [((new(2, 12, 6), (3, 4), 2), {}), ((new(4, 4), (7,), 2), {"stride": 2, "padding": 1})],
        "permute": [((last(2, 3, 4), (2, 0, 1)), {"scale": 0.5}), ((new(3, 4), (0, -1)), {})],
        "route": [
            ((new(3, 16), 2), {}),
            ((new(16, 3).T, 3), {"scoring": "sigmoid", "bias": new(16), "groups": 4}),
        ],
        "quantize_mx": [((new(2, 3, 64),), {}), ((new(64, 3).T, "mxfp4"), {"rounding": "floor"})],
        "dequantize_mx": [((a, a_scale), {}), ((b, b_scale), {"out_dtype": torch.float32})],
        "quantize_block": [((new(3, 160),), {}), ((new(2, 130, 160), (128, 128)), {})],
        "quantize_tokens": [((new(2, 3, 40),), {}), ((new(3, 40), one / 16), {"out_dtype": torch.int8})],
    }


NAMES = list(calls_on("cpu", torch.bfloat16))
OF_FUNCTIONS = [name for name in NAMES if name != "quant_linear"]  # which is a layer's call
DIFFERENTIABLE = [name for name in NAMES if "quantize" not in name and name != "route"]


def overload_of(name, options):
    return getattr(getattr(ops, name), "padding" if isinstance(options.get("padding"), str) else "default")


def test_every_operation_has_an_operator():
    others = {"device_info", "explain", "launches", "preshuffle", "workspace_size"}
    others |= {"set_batch_invariant", "is_batch_invariant"}
    functions = {name for name in amdkern.__all__ if name.islower() and not name.startswith("on_")}
    assert functions - others == {*OF_FUNCTIONS, "quantize", "dequantize"}


@pytest.mark.parametrize("name", OF_FUNCTIONS)
def test_an_operator_gives_its_functions_result(backend, name):
    for arguments, options in calls_on(backend.device, torch.bfloat16)[name]:
        result, wanted = (getattr(each, name)(*arguments, **options) for each in (ops, amdkern))
        torch.testing.assert_close(result, wanted, rtol=0, atol=0)


def test_the_linear_operator_takes_a_gated_activation_by_its_fields():
    x, weight = torch.randn(3, 16), torch.randn(8, 16)
    options = {"activation": "silu", "gated": True, "interleaved": True, "limit": 2.0}
    wanted = amdkern.wvsplitk_gemm(
        x, weight, activation=amdkern.Activation("silu", interleaved=True, limit=2.0)
    )
    assert torch.equal(ops.wvsplitk_gemm(x, weight, **options), wanted)
    assert set(torch.library.opcheck(ops.wvsplitk_gemm.default, (x, weight), options).values()) == {"SUCCESS"}


@pytest.fixture
def _fp8_can_be_compared(monkeypatch):
    """opcheck looks for changed inputs with torch.allclose, which has no fp8 kernel."""
    allclose = torch.allclose
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **options: allclose(a.double(), b.double(), **options)
    )


@pytest.mark.usefixtures("_fp8_can_be_compared")
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(backend, name):
    for index, (arguments, options) in enumerate(calls_on(backend.device, torch.bfloat16)[name]):
        report = torch.library.opcheck(overload_of(name, options), arguments, options)
        assert set(report.values()) == {"SUCCESS"}
        if name in DIFFERENTIABLE and not index:
            watched = [each.requires_grad_() if is_wide(each) else each for each in arguments]
            assert set(torch.library.opcheck(overload_of(name, options), watched, options).values()) == {
                "SUCCESS"
            }


def fields_of(weight, prefix=""):
    return {prefix + name: getattr(weight, name) for name in ("format", "block", "zero", "global_scale")}


@pytest.mark.usefixtures("_fp8_can_be_compared")
@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "nvfp4", "mxfp8", "mxfp4"])
def test_operators_take_a_quantized_as_its_fields(backend, format):
    x, plain = (torch.randn(shape, device=backend.device).bfloat16() for shape in ((5, 256), (3, 256, 256)))
    one, w1, w2 = (amdkern.quantize(each / 16, format) for each in (plain[0], plain, plain[..., :128]))
    offsets, ids = torch.tensor([2, 2, 5], device=x.device), torch.randint(3, (5, 2), device=x.device)
    routes = torch.rand(5, 2, device=x.device), ids
    tensors = [each for each in (one.data, one.scale, one.zero, one.global_scale) if each is not None]
    for operator, arguments, options, wanted in (
        (ops.quantize, (plain[0] / 16, format), {}, tensors),
        (ops.dequantize, (one.data, one.scale), fields_of(one), amdkern.dequantize(one)),
        (
            ops.wvsplitk_gemm,
            (x, one.data),
            {"weight_scale": one.scale, **fields_of(one)},
            amdkern.wvsplitk_gemm(x, one),
        ),
        (
            ops.grouped_gemm,
            (x, w1.data, offsets, w1.scale),
            fields_of(w1),
            amdkern.grouped_gemm(x, w1, offsets),
        ),
        (
            ops.moe_gemm,
            (x, w1.data, w2.data, *routes, w1.scale, w2.scale),
            fields_of(w1, "w1_") | fields_of(w2, "w2_"),
            amdkern.moe_gemm(x, w1, w2, *routes),
        ),
    ):
        torch.testing.assert_close(operator(*arguments, **options), wanted, rtol=0, atol=0)
        assert set(torch.library.opcheck(operator.default, arguments, options).values()) == {"SUCCESS"}


@torch.no_grad()
@pytest.mark.parametrize("format", ["int4", "int8", "nvfp4"])
def test_a_quantized_compiles_in_one_graph(backend, format):
    weight = amdkern.quantize(torch.randn(24, 256, device=backend.device).bfloat16(), format)
    order = torch.randperm(256, device=backend.device)
    layer = QuantLinear(weight, input_order=order, quantize_activations=format == "int8")

    def both(x):
        return layer(x) + amdkern.linear(x, weight)

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (3, 40):
        x = torch.randn(tokens, 256, device=backend.device).bfloat16()
        assert torch.equal(compiled(x), both(x))


def is_wide(value):
    return torch.is_tensor(value) and value.is_floating_point() and value.itemsize > 1


@pytest.mark.parametrize("name", NAMES)
def test_a_fake_has_the_results_very_strides(backend, name):
    for arguments, options in calls_on(backend.device, torch.bfloat16)[name]:
        real = getattr(ops, name)(*arguments, **options)
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            fake = getattr(ops, name)(*arguments, **options)
        for one, other in zip(
            *(each if isinstance(each, tuple) else [each] for each in (real, fake)), strict=True
        ):
            assert (one.shape, one.stride(), one.dtype) == (other.shape, other.stride(), other.dtype)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_the_slopes_of_the_kernels_results(name):
    for arguments, options in calls_on("cpu", torch.float32)[name]:
        if name in ("mxfp8_gemm", "blockscale_gemm"):
            options = {**options, "out_dtype": torch.float32}
        for index in (index for index, each in enumerate(arguments) if is_wide(each)):

            def call(value, index=index, arguments=arguments, options=options):
                return getattr(ops, name)(*arguments[:index], value, *arguments[index + 1 :], **options)

            value = arguments[index].clone().requires_grad_()
            result, step = call(value), torch.randn_like(value) * value.detach().abs().mean() * 1e-3
            torch.testing.assert_close(result, call(value.detach()), rtol=1e-4, atol=1e-4)
            weights = torch.randn_like(result)
            (gradient,) = torch.autograd.grad(result, value, weights)
            change = (call(value.detach() + step) - call(value.detach() - step)) * weights / 2
            assert abs(change.sum() - (gradient * step).sum()) < 0.01 * change.norm()


def test_autocast_converts_an_operators_operands_as_for_torchs(backend):
    x, weight = (torch.randn(size, 16, 1, 1, device=backend.device) for size in (2, 8))
    with torch.autocast(backend.device, torch.bfloat16):
        torch.testing.assert_close(ops.conv2d(x, weight), F.conv2d(x, weight))
        torch.testing.assert_close(
            ops.linear(x[..., 0, 0], weight[..., 0, 0]), F.linear(x[..., 0, 0], weight[..., 0, 0])
        )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(8, 32, 3, padding=1, padding_mode="reflect")
        self.image = torch.nn.Conv2d(32, 32, 1, padding="same")
        self.linear = torch.nn.Linear(32, 64)
        self.quantized = QuantLinear.from_linear(torch.nn.Linear(64, 16))

    def forward(self, x):
        rows = self.image(self.conv(x).relu()[..., None]).flatten(2).mT.contiguous()
        return self.quantized(self.linear(rows).tanh())


def models_on(backend, dtype=torch.bfloat16):
    theirs = Model().to(backend.device, dtype)
    return theirs, replace(copy.deepcopy(theirs))


def input_on(backend, tokens, dtype=torch.bfloat16):
    return torch.randn(1, 8, tokens, device=backend.device, dtype=dtype)


def assert_alike(result, wanted):
    assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
    assert (result - wanted).float().norm() < 2**-6 * wanted.float().norm()


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@torch.no_grad()
def test_one_graph_serves_every_number_of_tokens(backend):
    graphs, (_, ours) = [], models_on(backend)
    compiled = torch.compile(
        ours, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    for tokens in (5, 2, 16, 17, 300):
        x = input_on(backend, tokens)
        assert torch.equal(compiled(x), ours(x))
    (graph,) = graphs
    used = [
        str(node.target).split(".")[1]
        for node in graph.graph.nodes
        if str(node.target).startswith("amdkern.")
    ]
    assert used == ["conv1d", "conv2d", "linear", "mxfp8_gemm"]


@torch.no_grad()
@pytest.mark.long
def test_inductor_compiles_a_replaced_model(backend, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # spares probing the C++ compiler
    theirs, ours = models_on(backend)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for tokens in (5, 40):
        x = input_on(backend, tokens)
        assert_alike(compiled(x), theirs(x))


@pytest.mark.parametrize("compiles", [False, True])
@torch.no_grad()
def test_autocast_gives_torchs_result(backend, compiles):
    (theirs, ours), x = models_on(backend, torch.float32), input_on(backend, 5, torch.float32)
    with torch.autocast(backend.device, torch.bfloat16):
        assert_alike(
            torch.compile(ours, backend="aot_eager", fullgraph=True, disable=not compiles)(x), theirs(x)
        )


@pytest.mark.parametrize("compiles", [False, True])
def test_gradients_are_torchs(compiles):
    theirs, x = Model(), torch.randn(1, 8, 5)
    ours = replace(copy.deepcopy(theirs))
    theirs(x).sum().backward()
    torch.compile(ours, backend="aot_eager", fullgraph=True, disable=not compiles)(x).sum().backward()
    for name in ("conv", "image", "linear"):
        torch.testing.assert_close(getattr(ours, name).weight.grad, getattr(theirs, name).weight.grad)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def through_a_state_dict(model):
    other = Model().to(model.linear.weight)
    other.load_state_dict(model.state_dict())
    return replace(other)


@pytest.mark.parametrize(
    "remake",
    [
        copy.deepcopy,
        saved_and_loaded,
        through_a_state_dict,
        lambda model: model.to("cpu", torch.float32).to(model.device, torch.bfloat16),
    ],
    ids=["deepcopy", "torch.save", "state_dict", "to"],
)
@torch.no_grad()
def test_a_remade_model_is_served_as_before(backend, remake):
    (_, ours), x = models_on(backend), input_on(backend, 5)
    ours.device, wanted = backend.device, ours(x)
    remade = remake(ours)
    before = amdkern.nn.calls(remade)
    assert torch.equal(remade(x), wanted)
    assert amdkern.nn.calls(remade) - before == {amdkern.nn.SERVED: 4}


@torch.no_grad()
def test_a_pickled_model_opens_in_a_fresh_process(tmp_path):
    model, x = (
        replace(torch.nn.Sequential(torch.nn.Conv1d(8, 2, 1), torch.nn.Linear(5, 3))),
        torch.randn(8, 5),
    )
    (tmp_path / "model").write_bytes(pickle.dumps((model, x, model(x))))
    run_script(f"""
        import pickle, torch
        model, x, wanted = pickle.load(open({str(tmp_path / "model")!r}, "rb"))
        with torch.no_grad():
            assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(x), wanted)
    """)


@torch.no_grad()
def test_an_exported_layer_needs_no_amdkern():
    program = torch.export.export(replace(torch.nn.Linear(8, 4)), (torch.ones(2, 8),))
    assert "amdkern" not in str(program.graph)
