"""Backends: how they are found, ordered, chosen and explained."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import arrayops as ao
from arrayops.plugin import Adapter, Buffer, Capabilities, KnownFailure, Request

X = np.array([0.0, 1.0], np.float32)


class Constant:
    """Answers every request for softplus in these directions with one number."""

    def __init__(self, number, directions=("value",)):
        self.number, self.directions, self.requests = number, directions, []

    @ao.hookimpl
    def arrayops_implementation(self, request):
        self.requests.append(request)
        if request.op != "softplus" or request.direction not in self.directions:
            return None
        return getattr(self, request.direction)

    def value(self, x, *, beta):
        return ao.Decline("only beta=1") if beta != 1 else x * 0 + self.number

    def vjp(self, grad, x, *, wrt, beta):
        return (x * 0 - self.number,)


class Hook:
    def __init__(self, answer):
        self.answer = answer

    @ao.hookimpl
    def arrayops_implementation(self, request):
        return self.answer(request)


@pytest.fixture
def register():
    with ExitStack() as stack:

        def register(plugin, name, **options):
            ao.register_backend(plugin, name=name, **options)
            stack.callback(ao.unregister_backend, name)
            return plugin

        yield register


def test_built_in_backends_are_listed_by_priority():
    built_in = ["numpy", "torch", "fused-cpu", "portable"]
    assert [name for name in ao.backends() if name in built_in] == built_in


def test_highest_priority_wins_and_ties_go_by_name(register):
    register(Constant(2), "b")
    register(Constant(1), "a")
    register(Constant(3), "c", priority=-1)
    assert ao.softplus(X)[0] == 1
    eager = Constant(4)
    eager.priority = 5
    register(eager, "d")
    assert ao.softplus(X)[0] == 4


def test_unregistering_undoes_a_cached_choice():
    ao.register_backend(Constant(7), name="seven")
    assert ao.softplus(X)[0] == 7
    ao.unregister_backend("seven")
    assert ao.softplus(X)[0] == pytest.approx(np.log(2))


def test_a_backend_is_asked_once_for_a_request(register):
    plugin = register(Constant(7), "seven")
    for size in (1, 2, 3):
        ao.softmax(np.ones(size, np.float32), where=True)
    assert plugin.requests == [Request("softmax", "value", "numpy", "cpu", ("float32", "bool"))]


def test_an_implementation_gets_every_argument_in_plain_form(register):
    seen = []

    def spy(*args, **options):
        seen.append(([each.dtype.name for each in args], options))
        return ao.Decline("only looking")

    register(Hook(lambda request: spy), "spy")
    ao.vjp(ao.logsumexp, np.ones((2, 3), int), 0)[1]([1, 1, 1])
    options = {"axis": (-2,), "b": None, "where": None, "keepdims": False, "return_sign": False}
    assert seen == [(["float64"], options), (["float64"] * 2, options | {"wrt": ("x",)})]


def test_a_declined_call_goes_on_and_explain_says_why(register):
    register(Constant(7), "seven")
    register(Hook(lambda request: ao.Decline("not today")), "moody", priority=1)
    explanation = ao.explain(ao.softplus, X)
    assert (explanation.backend, explanation.library) == ("seven", "numpy")
    assert "not moody: not today" in str(explanation)
    assert "not portable: it comes after seven" in str(explanation)
    assert ao.softplus(X, beta=2)[0] == pytest.approx(np.log(2) / 2)
    assert "not seven: only beta=1" in str(ao.explain(ao.softplus, X, beta=2))


def test_explain_writes_nothing():
    out = np.zeros_like(X)
    ao.explain(ao.sigmoid, X, out=out)
    assert not out.any()


def test_a_value_alone_keeps_our_derivative(register, library):
    register(Constant(7), "seven")
    x = library.array([0.0])
    value, pullback = ao.vjp(ao.softplus, x)
    assert (value[0], pullback(1)[0][0]) == (7, 0.5)
    if library.name == "torch":
        value = ao.softplus(x.requires_grad_())
        assert (value[0], library.xp.autograd.grad(value, x)[0][0]) == (7, 0.5)
        assert ao.explain(ao.softplus, x).backend == "seven"


def test_backward_uses_the_choice_of_the_forward_call(register, library):
    register(Constant(7, ("value", "vjp")), "seven", priority=-200)
    x = library.array([0.0])
    with ao.use("seven"):
        pullback = ao.vjp(ao.softplus, x)[1]
    assert pullback(1)[0][0] == -7
    if library.name == "torch":
        with ao.use("seven"):
            value = ao.softplus(x.requires_grad_())
        assert library.xp.autograd.grad(value, x)[0][0] == -7


def test_use_nests_and_is_undone_by_an_error(register):
    register(Constant(7), "seven")
    with ao.use("portable"):
        with pytest.raises(ValueError, match="axis"), ao.use("seven"):  # noqa: PT012
            assert ao.explain(ao.softplus, X).backend == "seven"
            assert ao.explain(ao.selu, X).backend == "portable"
            ao.softmax(X, 5)
        assert ao.explain(ao.softplus, X).backend == "portable"


def test_use_stays_in_its_thread_and_task(register):
    register(Constant(7), "seven")
    seen = []

    def look():
        seen.append(ao.explain(ao.softplus, X).backend)

    async def preferring():
        with ao.use("portable"):
            await asyncio.sleep(0)
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
            look()

    async def plain():
        look()

    async def both():
        await asyncio.gather(preferring(), plain())

    asyncio.run(both())
    assert seen == ["seven", "seven", "portable"]


@pytest.mark.parametrize("answer", [lambda request: 1 / 0, lambda request: "fast"])
def test_a_broken_hook_warns_once_and_the_rest_work(register, answer):
    register(Hook(answer), "broken")
    with pytest.warns(RuntimeWarning, match="'broken' is broken") as caught:
        results = ao.sigmoid(X)[0], ao.softmax(X).sum()
    assert results == pytest.approx((0.5, 1))
    assert len(caught) == 1


def test_an_error_inside_an_implementation_is_not_hidden(register):
    register(Hook(lambda request: lambda x: 1 / 0), "faulty")
    with pytest.raises(ZeroDivisionError):
        ao.sigmoid(X)


@pytest.mark.parametrize(
    ("direction", "answer", "message"),
    [
        ("value", None, "a NoneType; it must return a numpy array"),
        ("value", X[:1], r"shape \(1,\); it must be \(2,\)"),
        ("vjp", X, "must return a tuple of 1"),
        ("vjp", (X[None],), r"shape \(1, 2\)"),
    ],
)
def test_a_malformed_answer_names_its_backend(register, direction, answer, message):
    def hook(request):
        return (lambda *data, **rest: answer) if request.direction == direction else None

    register(Hook(hook), "odd")
    with pytest.raises((TypeError, ValueError), match=f"{direction} of backend 'odd'.*{message}"):
        ao.vjp(ao.sigmoid, X)[1](X)


def test_use_is_no_decorator():
    with pytest.raises(TypeError, match="not callable"):
        ao.use("portable")(asyncio.sleep)


class Misspelt:
    @ao.hookimpl
    def arrayops_implementaton(self, request): ...


class KeywordOnly:
    @ao.hookimpl
    def arrayops_implementation(self, *, request): ...


class HalfMarked:
    @ao.hookimpl
    def arrayops_adapter(self, array_type): ...

    def arrayops_implementation(self, request): ...


class NoArgument:
    @ao.hookimpl
    def arrayops_implementation(self): ...


class Async:
    @ao.hookimpl
    async def arrayops_implementation(self, request): ...


class WrongArgument:
    @ao.hookimpl
    def arrayops_implementation(self, op): ...


@pytest.mark.parametrize(
    ("error", "message", "plugin", "options"),
    [
        (TypeError, "arrayops_implementaton", Misspelt(), {}),
        (TypeError, "'op'", WrongArgument(), {}),
        (TypeError, "the one parameter request", NoArgument(), {}),
        (TypeError, "must not be async", Async(), {}),
        (TypeError, "must be positional", KeywordOnly(), {}),
        (TypeError, "arrayops_implementation unmarked", HalfMarked(), {}),
        (TypeError, "has no hook", object(), {}),
        (TypeError, "an instance", Constant, {}),
        (TypeError, "priority 'high'", Constant(1), {"priority": "high"}),
        (ValueError, "'portable' is taken", Constant(1), {"name": "portable"}),
    ],
)
def test_a_faulty_registration_is_refused(error, message, plugin, options):
    before = ao.backends()
    with pytest.raises(error, match=message):
        ao.register_backend(plugin, **{"name": "mine", **options})
    assert ao.backends() == before


@pytest.mark.parametrize(
    ("error", "message", "capabilities"),
    [
        (ValueError, "unknown op 'softpuls'; choose from", Capabilities(ops=["softpuls"])),
        (ValueError, "unknown dtype 'half'", Capabilities(dtypes=["half"])),
        (
            ValueError,
            "op 'relu'",
            Capabilities(known_failures=[KnownFailure(op="relu", reason="")]),
        ),
        (TypeError, "ops 'softplus'; give a list", Capabilities(ops="softplus")),
        (TypeError, "list KnownFailures", Capabilities(known_failures=["softplus"])),
        (TypeError, "list KnownFailures", Capabilities(known_failures=KnownFailure(reason=""))),
        (TypeError, "describe 'fast'; give a function", Capabilities(describe="fast")),
        (ValueError, "unknown op \\['tanh'\\]", Capabilities(ops=[["tanh"]])),
        (TypeError, "arrayops.plugin.Capabilities", {"ops": []}),
    ],
)
def test_a_faulty_declaration_is_refused(error, message, capabilities):
    plugin = Constant(7)
    plugin.capabilities = capabilities
    with pytest.raises(error, match=f"backend 'mine' .*{message}"):
        ao.register_backend(plugin, name="mine")
    assert "mine" not in ao.backends()


def test_a_backend_is_asked_only_about_what_it_declares(register):
    plugin = Constant(7)
    plugin.capabilities = Capabilities(ops=["softplus"], dtypes=["float32"])
    register(plugin, "seven")
    assert "not seven: it does not declare float64" in str(ao.explain(ao.softplus, 1.0))
    assert "not seven: it does not declare selu" in str(ao.explain(ao.selu, X))
    assert (ao.softplus(X)[0], len(plugin.requests)) == (7, 1)


def test_unknown_names_are_refused():
    with pytest.raises(ValueError, match=r"named 'fused'.*portable"), ao.use("fused"):
        pass
    with pytest.raises(ValueError, match="named 'nobody'"):
        ao.unregister_backend("nobody")


def test_an_adapter_teaches_a_new_array_type(register):
    class Tagged(np.ndarray):
        pass

    class TaggedAdapter(Adapter):
        def differentiate(self, op, arrays):
            result = op.value(arrays).view(Tagged)
            result.backward = lambda grad: op.vjp(arrays, grad, [True])[0]
            return result

    class Plugin:
        priority = 1

        @ao.hookimpl
        def arrayops_adapter(self, array_type):
            return TaggedAdapter("tagged", np) if array_type is Tagged else None

    register(Plugin(), "tagged")
    x = X.view(Tagged)
    assert ao.explain(ao.sigmoid, x).library == "tagged"
    assert ao.sigmoid(x).backward(np.ones_like(x))[0] == 0.25
    with pytest.raises(TypeError, match="x is from numpy and other arguments are from tagged"):
        ao.selu_backward(x, X)


class AdapterFor:
    def __init__(self, array_type, adapter):
        self.array_type, self.adapter = array_type, adapter

    @ao.hookimpl
    def arrayops_adapter(self, array_type):
        return self.adapter if array_type is self.array_type else None


def test_a_wrapper_and_the_arrays_within_keep_their_own_result_types(register):
    class Unwrapping(Adapter):
        def accept(self, x):
            return x.inside

        def deliver(self, result):
            return SimpleNamespace(inside=result)

    register(AdapterFor(SimpleNamespace, Unwrapping("boxes", np)), "boxes")
    box = SimpleNamespace(inside=np.zeros(2))
    assert [type(ao.tanh(x)) for x in (box, [0.0, 0.0], box)] == [type(box), np.ndarray, type(box)]
    assert ao.explain(ao.tanh, box).backend == ao.explain(ao.tanh, box.inside).backend


def test_an_adapter_with_only_buffers_gets_the_kernels_and_is_asked_in_isolation(register, rng):
    pytest.importorskip("numba")
    depths = []

    class Buffered(Adapter):
        depth, memory, execution, compiler = 0, "its own", "names", "too"

        @contextmanager
        def isolated(self, like):
            self.depth += 1
            yield
            self.depth -= 1

        def buffer(self, x):
            depths.append(self.depth)
            return Buffer(x.ctypes.data, x.strides)

    x = rng.standard_normal((5, 7)).T
    wanted = ao.softmax(x)
    register(AdapterFor(np.ndarray, Buffered("buffered", np)), "buffered", priority=1)
    assert ao.explain(ao.softmax, x).backend == "fused-cpu"
    assert (ao.softmax(x).tobytes(), ao.softmax(x).strides) == (wanted.tobytes(), wanted.strides)
    assert min(depths) > 0


def test_an_adapter_may_want_no_gradient(register, implementation):
    class Idle(Adapter):
        def differentiate(self, op, arrays):
            assert op.vjp(arrays, arrays[0], [False]) == [None]
            return op.value(arrays)

    register(AdapterFor(np.ndarray, Idle("idle", np)), "idle", priority=1)
    assert ao.sigmoid(X)[0] == 0.5
