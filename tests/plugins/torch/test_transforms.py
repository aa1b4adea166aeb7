"""torch's transforms, compilers and special tensors."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import arrayops as ao
from arrayops._backends import execution

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck  # noqa: E402
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, vmap  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

# Each is a function and the shapes of its arguments.
CALLS = {
    "softplus": (lambda x: ao.softplus(x, beta=2), (3,)),
    "sigmoid": (lambda x: ao.sigmoid(x), ()),
    "gelu": (lambda x: ao.gelu(x), (3,)),
    "softplus_inverse": (lambda x: ao.softplus_inverse(x.exp(), beta=2), (3,)),
    "xlogy": (lambda x, y: ao.xlogy(x, y.exp()), (2, 1), (3,)),
    "selu": (lambda x: ao.selu(x), (3,)),
    "leaky_relu": (lambda x: ao.leaky_relu(x), (3,)),
    "safe_sqrt": (lambda x: ao.safe_sqrt(x * x), (3,)),
    "softplus_backward": (lambda g, x: ao.softplus_backward(g, x), (3,), (2, 3)),
    "softmax": (lambda x: ao.softmax(x, where=[True, False, True]), (2, 3)),
    "log_softmax": (lambda x: ao.log_softmax(x, 0), (3, 2)),
    "softmax_backward": (lambda g, y: ao.softmax_backward(g, y), (2, 3), (2, 3)),
    "log_softmax_backward": (lambda g, y: ao.log_softmax_backward(g, y), (3,), (2, 3)),
    "logsumexp": (lambda x: ao.logsumexp(x), (2, 3)),
    "signed": (lambda x, b: ao.logsumexp(x, 1, b=b, return_sign=True)[0], (2, 3), (3,)),
    "logmeanexp": (lambda x: ao.logmeanexp(x, 0, where=[[True], [False], [True]]), (3, 2)),
    "logcumsumexp": (lambda x: ao.logcumsumexp(x, 0, reverse=True), (5, 2)),
    "logmatmulexp": (lambda a, b: ao.logmatmulexp(a, b), (3,), (2, 3, 2)),
    "labels": (
        lambda x, w: ao.cross_entropy(x, [2, 0], weight=w.exp(), label_smoothing=0.1),
        *[(2, 3), (3,)],
    ),
    "probabilities": (lambda x, p: ao.cross_entropy(x, p, axis=0, reduction="sum"), (3, 2), (3, 2)),
    "binary": (lambda x, p: ao.binary_cross_entropy_with_logits(x, p, weight=2), (2, 3), (3,)),
    "entropy": (lambda x: ao.entropy_with_logits(x), (2, 3)),
    "kl_div": (lambda p, q: ao.kl_div_with_logits(p, q), (2, 3), (3,)),
    "vector_norm": (lambda x: ao.vector_norm(x), (2, 3)),
    "cosine": (lambda x, y: ao.cosine_similarity(x, y), (2, 3), (2, 1)),
    "layer_norm": (lambda x, w, b: ao.layer_norm(x, w, b, axis=0), (3, 2), (3,), (3,)),
    "any order": (lambda x, y: ao.matern(x, y, nu=0.7), (2, 2), (3, 2)),
    "cdist": (lambda x: ao.cdist(x), (3, 2)),
    "sqeuclidean": (lambda x, y: ao.cdist(x, y, "sqeuclidean"), (2, 2, 2), (3, 2)),
    "matern": (
        lambda x, y, scale, a: ao.matern(x, y, nu=1.5, length_scale=scale.exp(), amplitude=a),
        *[(3, 2), (2, 2), (2,), (2, 1, 1)],
    ),
    "paired": (lambda x, y, a: ao.rbf(x, y, amplitude=a, paired=True), (3, 2), (2,), (3,)),
}


@pytest.fixture(params=CALLS)
def call(request, rng):
    function, *shapes = CALLS[request.param]
    return function, [torch.tensor(rng.standard_normal(s), requires_grad=True) for s in shapes]


@pytest.fixture(autouse=True)
def _forget_compilations():
    yield
    torch.compiler.reset()


def value_and_gradients(function, args):
    value = function(*args)
    return value, *torch.autograd.grad(value.sin().sum(), args)


def check_against_differences(function, args):
    batched = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        function, args, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert gradgradcheck(function, args, check_fwd_over_rev=True, **batched)


def check_hessians(function, args):
    def scalar(x):
        return function(x, *args[1:]).sin().sum()

    wanted = torch.autograd.functional.hessian(scalar, args[0])
    assert wanted.any()
    for outer in (jacfwd, jacrev):
        for inner in (jacfwd, jacrev):
            assert_close(outer(inner(scalar))(args[0]), wanted)
    assert_close(vmap(hessian(scalar))(args[0][None])[0], wanted)


def test_both_modes_to_second_order(call):
    check_against_differences(*call)


def test_every_nesting_gives_one_hessian(call):
    check_hessians(*call)


@pytest.mark.parametrize("check", [check_against_differences, check_hessians])
@pytest.mark.parametrize("call", ["cdist", "matern", "logmatmulexp"], indirect=True)
def test_tiles_are_differentiable_too(call, check, monkeypatch):
    monkeypatch.setattr(execution, "_TILE_SIZE", 12)
    with ao.use("portable"):
        check(*call)


def test_vmap_over_each_argument(call):
    function, args = call
    for index, arg in enumerate(args):

        def of_one(x, index=index):
            return function(*args[:index], x, *args[index + 1 :])

        def looped(batch, of_one=of_one):
            return torch.stack([of_one(x) for x in batch.unbind(-1)])

        batch = torch.stack([arg, arg / 2], -1)
        assert_close(vmap(of_one, -1)(batch), looped(batch))
        assert_close(jacfwd(vmap(of_one, -1))(batch), jacrev(looped)(batch))


def test_a_steep_softplus_keeps_its_curvature_where_sigmoids_is_subnormal():
    beta = 2.0**30
    curvature = hessian(partial(ao.softplus, beta=beta))(torch.tensor(-102 / beta))
    assert curvature.item() == pytest.approx(beta * np.exp(-102), rel=1e-6, abs=0)


def test_vmap_over_a_mask_alone():
    x, masks = torch.arange(3.0), torch.eye(3, dtype=torch.bool)
    assert_close(vmap(lambda mask: ao.softmax(x, where=mask))(masks), torch.eye(3))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_vmap_over_labels_gives_each_its_own_loss(reduction, implementation):
    def loss(x, labels):
        return ao.cross_entropy(x, labels, ignore_index=0, reduction=reduction).sum()

    x, labels = torch.arange(6.0).reshape(2, 3).sin(), torch.tensor([[0, 1], [2, 1], [0, 0]])
    for function in (loss, grad(loss)):
        wanted = torch.stack([function(x, each) for each in labels])
        assert_close(vmap(function, (None, 0))(x, labels), wanted)


def test_a_label_out_of_range_gives_nan_where_it_cannot_be_seen():
    def losses(x, labels):
        return ao.cross_entropy(x, labels, reduction="none")

    x, labels = torch.zeros(4, 2, requires_grad=True), torch.tensor([-1, 1, 2, 2**32])
    with pytest.raises(ValueError, match="label -1, out of range"):
        losses(x, labels)
    for traced in (vmap(losses), torch.compile(losses, fullgraph=True, backend="aot_eager")):
        values = traced(x, labels)
        assert values.isnan().tolist() == [True, False, True, True]
        assert torch.autograd.grad(values.sum(), x)[0].isnan().all(1).equal(values.isnan())


def test_a_nan_that_comes_later_leaves_a_running_sums_hessian_alone():
    x = torch.tensor([0, 1, torch.nan, 2])
    for outer in (jacfwd, jacrev):
        for inner in (jacfwd, jacrev):
            got = outer(inner(lambda x: ao.logcumsumexp(x)[1]))(x)
            assert_close(got[:2, :2], hessian(ao.logsumexp)(x[:2]))


def test_the_formula_of_logcumsumexp_has_the_right_gradient_at_ties():
    x = torch.tensor([1.0, 1, 0, 1, 1], requires_grad=True)
    wanted = value_and_gradients(ao.logcumsumexp, [x])
    assert_close(value_and_gradients(functionalize(ao.logcumsumexp), [x]), wanted)


def test_a_result_may_be_changed_in_place(call, implementation):
    function, args = call
    doubled = torch.autograd.grad(function(*args).mul_(2).sum(), args)
    assert_close([each / 2 for each in doubled], torch.autograd.grad(function(*args).sum(), args))


def test_compile(call):
    function, args = call
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(value_and_gradients(compiled, args), value_and_gradients(function, args))


@pytest.mark.parametrize("implementation", ["portable"], indirect=True)
def test_a_compiled_pairwise_gradient_is_tiled_outside_the_graph(implementation, monkeypatch):
    def loss(x, scale):
        return ao.matern(x, length_scale=scale).square().sum()

    def check(compiled, function):
        with torch.profiler.profile(acc_events=True) as profile:
            got = compiled(*args)
        assert_close(got, function(*args))
        return any(event.name == "arrayops::call" for event in profile.events())

    monkeypatch.setattr(execution, "_TILE_SIZE", 12)
    x, scale = torch.linspace(0, 3, 15).reshape(5, 3), torch.tensor([1.0, 2, 3])
    args = x.double().requires_grad_(), scale.double().requires_grad_()
    compile = partial(torch.compile, fullgraph=True, backend="aot_eager")
    assert check(compile(grad(loss, (0, 1))), grad(loss, (0, 1)))
    assert check(
        lambda *args: value_and_gradients(compile(loss, dynamic=True), args),
        lambda *args: value_and_gradients(loss, args),
    )
    check(compile(hessian(loss)), hessian(loss))
    assert check(compile(ao.logmatmulexp), ao.logmatmulexp)


@pytest.mark.slow
def test_compile_from_a_cold_start_with_inductor(python):
    source = """
        import torch, arrayops as ao

        def model(x):
            kernel = ao.matern(ao.softplus(x), length_scale=[1, 2, 3])
            return ao.log_softmax(kernel)[:, 0].sum()

        x = torch.linspace(-2, 2, 12).reshape(4, 3).requires_grad_()
        compiled = torch.autograd.grad(torch.compile(model, fullgraph=True)(x), x)
        torch.testing.assert_close(compiled, torch.autograd.grad(model(x), x))
        print("equal")
    """
    assert python(source) == "equal"


def test_compile_vjp_and_jvp():
    def model(x):
        kernel, pullback = ao.vjp(ao.matern, x, length_scale=2.0, wrt=("x", "length_scale"))
        return *pullback(kernel), *ao.jvp(ao.softmax, (x,), (x,), axis=0)

    def with_breaks(x, pullback):
        return ao.explain(ao.selu, x).library, *pullback(x), *ao.vjp(ao.selu, np.ones(2))[1](1.0)

    x = torch.linspace(0, 1, 6).reshape(3, 2)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
    pullback = ao.vjp(ao.sigmoid, x)[1]
    library, *gradients = torch.compile(with_breaks, backend="aot_eager")(x, pullback)
    assert library == "torch"
    assert_close(gradients, with_breaks(x, pullback)[1:])


def test_another_threads_compilation_does_not_make_a_call_traced():
    def backend(graph, inputs):
        with ThreadPoolExecutor(1) as pool:
            seen.append((torch.compiler.is_compiling(), str(pool.submit(explain).result())))
        return graph

    seen, explain = [], partial(ao.explain, ao.cdist, torch.ones(2, 2))
    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
    assert seen == [(torch.__version__ >= "2.10" or seen[0][0], str(explain()))]


def test_eager_use_does_not_load_the_compiler(python):
    source = """
        import sys, torch, arrayops as ao
        ao.softmax(torch.ones(3, requires_grad=True))[0].backward()
        print("torch._dynamo" in sys.modules)
    """
    assert python(source) == "False"


def test_one_compilation_serves_every_size(implementation):
    def model(x):
        kernel = ao.rbf(ao.softmax(ao.layer_norm(x)))
        return ao.logsumexp(kernel, 1) + ao.cross_entropy(x, x.argmax(1), label_smoothing=0.1)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(torch.ones(4, 5))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (torch.eye(7, 3), torch.eye(20, 33)):
            assert_close(compiled(x), model(x))


def test_compile_with_changing_options_and_with_numpy():
    def model(x, beta):
        return ao.softplus(x, beta=beta)

    x = torch.linspace(-1, 1, 3)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for beta in (2.0, 3.0, 4, 5):
        assert_close(compiled(x, beta), model(x, beta))
    with_breaks = torch.compile(lambda x, beta: model(x, beta), backend="aot_eager")
    assert_close(with_breaks(x, np.float32(2)), model(x, 2))
    assert type(with_breaks(np.ones(2), 2)) is np.ndarray
    assert torch.compile(lambda x: x * ao.softmax([1, 1])[0], backend="aot_eager")(x)[2] == 0.5


@pytest.mark.parametrize("op", [ao.matern, ao.logcumsumexp, lambda x: ao.logmatmulexp(x, x)])
def test_a_graph_grows_as_the_logarithm_of_a_size(op):
    def node_count(size):
        function = grad(lambda x: ao.logsumexp(op(x)))
        graph = make_fx(function, tracing_mode="fake")(torch.empty(size, size))
        return len(graph.graph.nodes)

    assert node_count(4096) < 2 * node_count(64)


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_graph_of_real_tensors_has_the_formula(pre_dispatch):
    x = torch.linspace(-3, 3, 5)
    for _ in range(4):
        ao.softplus(x)
    graph = make_fx(lambda x: ao.softplus(x), pre_dispatch=pre_dispatch)(x)
    assert_close(graph(2 * x), torch.nn.functional.softplus(2 * x))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@pytest.mark.filterwarnings("ignore:.*get_attr Node|Node .* does not reference")  # from torch 2.7
def test_export_and_functionalize(call):
    function, args = call
    wanted = value_and_gradients(function, args)
    exported = torch.export.export(Module(function), tuple(args)).module()
    assert_close(value_and_gradients(exported, args), wanted)
    assert_close(value_and_gradients(functionalize(function), args), wanted)


@pytest.mark.parametrize(
    "function",
    [
        *(ao.softplus, ao.sigmoid, ao.selu, ao.leaky_relu, ao.softmax, ao.logsumexp),
        *(ao.log_sigmoid, ao.tanh, ao.silu, ao.gelu, ao.mish, ao.elu, ao.celu, ao.log_cosh),
        lambda x: ao.gelu(x, approximate="tanh"),
        lambda x: ao.log1mexp(x.clamp(max=-1e-9)),
        lambda x: ao.softplus_inverse(x.clamp(min=1e-9)),
        lambda x: ao.logaddexp(x, x.flip(1)),
        lambda x: ao.logsubexp(2e3, x),
        lambda x: ao.xlogy(x.clamp(min=0), x.clamp(min=0)),
        lambda x: ao.log_softmax(x).clamp(min=-1e4),
        lambda x: ao.logsumexp(x, b=[0, 1, 2]),
        lambda x: ao.safe_sqrt(x.clamp(min=0)),
        lambda x: ao.cdist(x.clamp(min=-1e18)),
        *(lambda x, nu=nu: ao.matern(x.clamp(min=-1e30), nu=nu) for nu in (0.3, 0.5, 2.5, np.inf)),
        *(ao.logmeanexp, ao.logcumsumexp, ao.entropy_with_logits, ao.vector_norm, ao.normalize),
        *(ao.layer_norm, ao.rms_norm, lambda x: ao.cosine_similarity(x, x.flip(0))),
        lambda x: ao.logmatmulexp(x, x.T),
        lambda x: ao.kl_div_with_logits(x, x / 2),
        lambda x: ao.cross_entropy(x, [0, 1, 1, -1], ignore_index=-1),
        lambda x: ao.binary_cross_entropy_with_logits(x, 0.0),
    ],
)
def test_the_formula_itself_has_finite_derivatives(function):
    rows = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [1e3, -1e3, -np.inf], [-np.inf] * 3]
    x = torch.tensor(rows, requires_grad=True)
    assert torch.autograd.grad(functionalize(function)(x).sum(), x)[0].isfinite().all()


def test_meta_tensors(call):
    function, args = call
    on_meta = [arg.detach().to("meta").requires_grad_() for arg in args]
    got, wanted = value_and_gradients(function, on_meta), value_and_gradients(function, args)
    assert [(x.shape, x.dtype, x.is_meta) for x in got] == [
        (x.shape, x.dtype, True) for x in wanted
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_autocast_changes_only_the_dtype_of_a_loss(call, dtype, monkeypatch, request):
    monkeypatch.setattr(execution, "_TILE_SIZE", 12)
    function, args = call[0], [arg.to(dtype) for arg in call[1]]
    with ao.use("portable"):
        wanted = value_and_gradients(function, args)
        with torch.autocast("cpu", torch.bfloat16):
            got = value_and_gradients(lambda *args: function(*args).to(dtype), args)
            is_loss = request.node.callspec.params["call"] in ("labels", "probabilities", "binary")
            assert function(*args).dtype == (torch.float32 if is_loss else dtype)
    assert_close(got, wanted, rtol=0, atol=0)


def test_checkpointing(call):
    function, args = call
    recomputed = value_and_gradients(lambda *a: checkpoint(function, *a, use_reentrant=False), args)
    assert_close(recomputed, value_and_gradients(function, args))


def test_the_graph_lets_go_of_an_input_after_backward():
    hidden = torch.ones(3, requires_grad=True) * 2
    loss, alive = ao.softplus(hidden).sum(), weakref.ref(hidden)
    del hidden
    loss.backward()
    assert alive() is None


def test_an_input_changed_before_backward_is_noticed():
    hidden = torch.ones(3, requires_grad=True) * 2
    loss = ao.softplus(hidden).sum()
    with torch.no_grad():
        ao.sigmoid(hidden, out=hidden)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_callers_storage_stays_resizable():
    x = torch.zeros(3)
    result = ao.sigmoid(x)
    assert x.resize_(1000).shape == result.resize_(1000).shape == (1000,)


def test_tensors_whose_memory_is_not_their_values():
    class Subclass(torch.Tensor):
        pass

    x = torch.tensor([1.0, -2.0])
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert_close(ao.selu(negated), ao.selu(-x))
    assert type(ao.selu(x.as_subclass(Subclass))) is Subclass
    assert_close(ao.selu(copy.deepcopy(torch.nn.Parameter(x))), ao.selu(x))


def test_a_dispatch_mode_sees_the_work():
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function)
            return function(*args, **kwargs or {})

    with Watch():
        ao.sigmoid(torch.ones(2))
    assert torch.ops.aten.exp.default in seen


def test_refusals():
    x, leaf = torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
    with torch.inference_mode():
        frozen = torch.ones(2, 2)
    for error, message, call in [
        (TypeError, "y is from numpy and other .* torch", lambda: ao.cdist(x, x.numpy())),
        (ValueError, "b is on device meta", lambda: ao.logsumexp(x, b=x.to("meta"))),
        (TypeError, "b is a list with a Tensor", lambda: ao.logsumexp(x, b=[x[0, 0], 1])),
        (ValueError, "cannot be written", lambda: ao.selu(x, out=torch.ones(3).unfold(0, 2, 1))),
        (TypeError, "x is a sparse", lambda: ao.selu(x.to_sparse())),
        (TypeError, "dtype complex64", lambda: ao.selu(x + 0j)),
        (TypeError, "dtype float8", lambda: ao.selu(x.to(torch.float8_e5m2))),
        (ValueError, "derivative is recorded", lambda: ao.selu(leaf, out=x)),
        (ValueError, "derivative is recorded", lambda: ao.selu(x, out=leaf)),
        (ValueError, "cannot be written", lambda: ao.selu(x, out=x[0].expand(2, 2))),
        (ValueError, "cannot be written", lambda: ao.selu(x, out=frozen)),
        (TypeError, "out is from numpy", lambda: ao.selu(x, out=x.numpy())),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (x == 1).all()
