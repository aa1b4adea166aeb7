"""A call gives the same result whatever calls came before it."""

import gc
import inspect
import tracemalloc
import weakref

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OP_OF_FUNCTION
from arrayops._runtime import derivatives, dispatch

pytest.importorskip("numba")


def with_gradient(op, x, grad, **options):
    value, pullback = ao.vjp(op, x, **options)
    return value, *pullback(grad)


def half(x):
    return x.astype("float16") if isinstance(x, np.ndarray) else x.half()


CALLS = {
    "elementwise": lambda x, y: ao.softplus(x, beta=2.0),
    "broadcast": lambda x, y: ao.logaddexp(x, y[0]),
    "transposed": lambda x, y: ao.softmax(x.T),
    "to a number": lambda x, y: ao.logsumexp(x),
    "no entries": lambda x, y: ao.logsumexp(x[:0], 0),
    "two results": lambda x, y: ao.logsumexp(x, 1, b=y, return_sign=True),
    "several kernels": lambda x, y: ao.binary_cross_entropy_with_logits(x, y),
    "staged points": lambda x, y: ao.cdist(x, y),
    "axes that do not merge": lambda x, y: ao.logsumexp(x[:, ::2]),
    "a list": lambda x, y: ao.rbf(x, y, length_scale=[1, 2, 3, 4, float(abs(y[0, 0]))]),
    "widened": lambda x, y: ao.xlogy([1.0, 2, 3, 4, 5], abs(half(x))),
    "widened in a vjp": lambda x, y: ao.vjp(ao.logaddexp, half(x), y > 0)[0],
    "cast": lambda x, y: ao.layer_norm(half(x), half(y)[0]),
    "out": lambda x, y: ao.sigmoid(x, out=y * 0),
    "vjp": lambda x, y: with_gradient(ao.softmax, x, y, axis=0),
    "vjp in a number": lambda x, y: with_gradient(ao.rbf, x, 1.0, wrt=("x", "amplitude")),
}


class Declining:
    @ao.hookimpl
    def arrayops_implementation(self, request):
        return None


def everything_about(library, outcome):
    return [
        (type(x), x.dtype, x.shape, library.read(x).strides, library.read(x).tobytes())
        for x in (outcome if isinstance(outcome, tuple) else [outcome])
    ]


@pytest.mark.parametrize("name", CALLS)
def test_a_repeat_gives_what_a_first_call_does(name, library, rng, forget_calls):
    inputs = [[*map(library.array, each)] for each in rng.standard_normal((4, 2, 6, 5))]
    repeated = [CALLS[name](*each) for each in inputs]
    for each, got in zip(inputs, repeated, strict=True):
        forget_calls()
        assert everything_about(library, got) == everything_about(library, CALLS[name](*each))


def test_a_backward_pass_follows_each_cotangents_layout():
    torch = pytest.importorskip("torch")
    x, square = torch.randn(2, 5, 5, generator=torch.Generator().manual_seed(0)).double()
    x.requires_grad_()
    for grad in [square, square.T, square[0].expand(5, 5)] * 3:
        got, wanted = (torch.autograd.grad(f(x, -1), x, grad) for f in (ao.softmax, torch.softmax))
        torch.testing.assert_close(got, wanted)


def test_one_array_given_twice_is_not_taken_for_the_rule():
    x, y = np.zeros(3), np.full(3, -np.inf)
    for _ in range(3):
        ao.logaddexp(x, x)
    assert ao.logaddexp(x, y).tolist() == ao.logaddexp(y, x).tolist() == [0, 0, 0]


def test_options_that_compare_equal_are_told_apart():
    x = -np.ones(2)
    for _ in range(3):
        ao.softmax(x, 0), ao.softmax(x, (0,))
        assert np.signbit(ao.leaky_relu(x, negative_slope=0.0)).all()
    assert not np.signbit(ao.leaky_relu(x, negative_slope=-0.0)).any()
    for axis in (False, 0.0, (0.0,)):
        with pytest.raises(TypeError, match="axis is"):
            ao.softmax(x, axis)


@pytest.mark.parametrize("weight", [None, 0.0])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("label", [2, -1, 2**32 + 1])
def test_labels_are_checked_every_time(label, reduction, weight, library):
    logits, labels = library.array(np.zeros((2, 2))), library.xp.asarray
    options = {"where": labels([False, False]), "weight": weight, "reduction": reduction}
    if library.name == "torch":
        logits.requires_grad_()
    for call in (ao.cross_entropy, lambda *args, **given: ao.vjp(ao.cross_entropy, *args, **given)):
        for _ in range(3):
            call(logits, labels([0, 1]), **options)
        with pytest.raises(ValueError, match=f"the label {label},"):
            call(logits, labels([0, label]), **options)


@pytest.mark.parametrize("ignored", [-100, 2**24 + 1, -(2**63)])
def test_any_integer_can_be_ignored_and_its_neighbours_are_not(ignored, library, implementation):
    logits, labels = library.array(np.zeros((2, 2))), library.xp.asarray
    for _ in range(3):
        losses = ao.cross_entropy(
            logits, labels([0, ignored]), ignore_index=ignored, reduction="none"
        )
        assert losses.tolist() == pytest.approx([np.log(2), 0])
    for label in (ignored + 1, -1):
        with pytest.raises(ValueError, match=f"the label {label},"):
            ao.cross_entropy(logits, labels([0, label]), ignore_index=ignored, reduction="none")


def test_new_labels_and_weights_reach_a_repeat(library):
    logits = library.array(np.log([[0.5, 0.25, 0.25]] * 2))
    for first, second, weight in [(0, 0, 1), (0, 0, 2), (1, 0, 3), (2, -1, 4), (0, 1, 5)]:
        options = {"weight": library.array([weight] * 3, "float64"), "ignore_index": -1}
        labels = library.xp.asarray([first, second])
        loss = ao.cross_entropy(logits, labels, reduction="sum", **options)
        bits = sum({0: 1, -1: 0}.get(label, 2) for label in (first, second))
        assert float(loss) == pytest.approx(weight * bits * np.log(2))


def test_the_default_dtype_is_not_remembered():
    torch = pytest.importorskip("torch")
    x = torch.arange(3)
    assert {ao.tanh(x).dtype for _ in range(3)} == {torch.float32}
    torch.set_default_dtype(torch.float64)
    try:
        assert ao.tanh(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_shortcut_is_not_taken_while_a_derivative_is_recorded():
    torch = pytest.importorskip("torch")
    x = torch.zeros(3)
    for _ in range(4):
        ao.sigmoid(x)
    assert torch.func.jvp(ao.sigmoid, (x,), (x + 1,))[1].tolist() == [0.25] * 3
    assert torch.autograd.grad(ao.sigmoid(x.requires_grad_()).sum(), x)[0].tolist() == [0.25] * 3


def test_a_backend_that_goes_by_the_values_is_asked_every_time():
    class Sevens:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            return lambda x: np.full_like(x, 7) if x.any() else ao.Decline("all zeros")

    def three_times(value):
        return {ao.tanh(np.array([value])).item() for _ in range(3)}

    assert three_times(np.inf) == {1}
    ao.register_backend(Sevens(), name="sevens")
    try:
        assert [three_times(0.0), three_times(np.inf)] == [{0}, {7}]
        with ao.use("fused-cpu"):
            assert three_times(np.inf) == {1}
    finally:
        ao.unregister_backend("sevens")


def test_an_unregistered_backend_is_let_go():
    plugin = Declining()
    ao.register_backend(plugin, name="declining")
    ao.tanh(np.zeros(2))
    ao.unregister_backend("declining")
    plugin = weakref.ref(plugin)
    gc.collect()
    assert plugin() is None


def test_what_is_kept_of_earlier_calls_is_bounded():
    x = np.zeros(2)
    ao.softplus(x)
    tracemalloc.start()
    peaks = []
    for start in (1, 2001):
        tracemalloc.reset_peak()
        for beta in range(start, start + 2000):
            ao.softplus(x, beta=beta)
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


SIZED_CALLS = {
    "elementwise": lambda x, y: ao.softplus(x, beta=2.0),
    "broadcast": lambda x, y: ao.logaddexp(x, y[:1]),
    "rows": lambda x, y: ao.softmax(x),
    "columns": lambda x, y: ao.logsumexp(x, 0),
    "transposed": lambda x, y: ao.log_softmax(x.T),
    "strided": lambda x, y: ao.softmax(x[:, ::2]),
    "a mask": lambda x, y: ao.softmax(x, where=y > 0),
    "all axes": lambda x, y: ao.vector_norm(x),
    "a scan": lambda x, y: ao.logcumsumexp(x, 0),
    "pairs": lambda x, y: ao.cdist(x, y),
}


@pytest.mark.parametrize("name", SIZED_CALLS)
def test_a_call_after_one_of_other_sizes_gives_what_it_would_first(
    name, library, rng, forget_calls
):
    shapes = [
        (3, 5),
        (5, 3),
        (4, 4),
        (40, 7),
        (7, 40),
        (1, 9),
        (9, 1),
        (0, 3),
        (3, 0),
        (2, 0),
        (6, 6),
    ]
    inputs = [[*map(library.array, rng.standard_normal((2, *shape)))] for shape in shapes]
    later = [SIZED_CALLS[name](*each) for each in inputs]
    for each, got in zip(inputs, later, strict=True):
        forget_calls()
        wanted = SIZED_CALLS[name](*each)
        assert everything_about(library, got) == everything_about(library, wanted)


def test_sizes_that_fitted_before_are_checked_again():
    ao.logaddexp(np.ones((2, 3)), np.ones((2, 3)))
    with pytest.raises(ValueError, match="do not broadcast"):
        ao.logaddexp(np.ones((4, 5)), np.ones((5, 4)))


def test_labels_of_any_layout_reach_a_repeat_whether_or_not_one_is_ignored(library, rng):
    logits = library.array(rng.standard_normal((3, 4, 5)))
    for last in (1, -1, 2):
        labels = library.xp.broadcast_to(library.xp.asarray([[0], [3], [last]]), (3, 4))
        got = ao.cross_entropy(logits, labels, ignore_index=-1, reduction="none")
        mean = ao.cross_entropy(logits, labels, ignore_index=-1)
        assert float(mean) == pytest.approx(float(got.sum()) / int((labels >= 0).sum()))
        wanted = -library.read(ao.log_softmax(logits))[range(3), :, [0, 3, last]]
        wanted[2] *= last >= 0
        np.testing.assert_allclose(library.read(got), wanted, 1e-6)


def test_an_option_that_is_a_0d_array_counts_by_its_value(library):
    x, number = library.array(np.arange(6).reshape(2, 3)), library.xp.asarray
    for axis in (0, 1):
        got, wanted = ao.logsumexp(x, axis=number(axis)), ao.logsumexp(x, axis=axis)
        assert everything_about(library, got) == everything_about(library, wanted)


@pytest.mark.parametrize("op", OP_OF_FUNCTION, ids=lambda op: op.__name__)
def test_an_op_passes_its_arguments_on_in_the_order_that_vjp_does(op, monkeypatch):
    """A cache key has no names, and `vjp` shares the entries of plain calls."""
    monkeypatch.setattr(dispatch, "run", lambda record, arguments: [*arguments])
    parameters = inspect.signature(op).parameters.values()
    args = [0 for each in parameters if each.default is each.empty and each.name != "options"]
    assert op(*args) == [*derivatives.bind("vjp", op, args, {})[1]]
