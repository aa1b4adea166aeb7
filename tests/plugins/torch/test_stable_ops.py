"""`stable_ops` runs our ops with the meaning, dtypes and layouts of torch's."""

import doctest
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import arrayops as ao
from arrayops._runtime.choice import logging_decisions
from arrayops_torch import stable_ops

torch = pytest.importorskip("torch")

from torch import Tensor, nn, special  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from arrayops_torch._counterparts import COUNTERPARTS  # noqa: E402

LABELS = torch.tensor([[0, 2, -100, 1], [1, 1, 0, 2]])


def each(functions, call=lambda f, x, p: f(x)):
    return [(function, call) for function in functions]


# Each is a function of torch's, and a call of it on logits and probabilities of shape (2, 3, 4).
OURS = [
    *each([torch.sigmoid, Tensor.sigmoid, special.expit, torch.tanh, Tensor.tanh, F.logsigmoid]),
    *each([F.silu, F.mish, F.selu, torch.selu, F.gelu, F.softplus, F.leaky_relu]),
    *each([F.elu, F.celu, torch.celu, F.leaky_relu, F.softplus], lambda f, x, p: f(x, 0.3)),
    (F.gelu, lambda f, x, p: f(input=x, approximate="tanh")),
    *each([torch.logit, Tensor.logit, special.logit], lambda f, x, p: f(p)),
    *each([torch.logaddexp, Tensor.logaddexp, special.xlog1py], lambda f, x, p: f(x, p)),
    *each([torch.xlogy, Tensor.xlogy, special.xlogy], lambda f, x, p: f(x, p)),
    *each([torch.softmax, Tensor.softmax, special.softmax, F.softmax], lambda f, x, p: f(x, 1)),
    *each([torch.log_softmax, Tensor.log_softmax, F.log_softmax], lambda f, x, p: f(x.mT, dim=-1)),
    *each([special.log_softmax, F.softmax], lambda f, x, p: f(x, 0, dtype=torch.float32)),
    *each([torch.logsumexp, Tensor.logsumexp, special.logsumexp], lambda f, x, p: f(x, [0, 2])),
    *each([torch.logcumsumexp, Tensor.logcumsumexp], lambda f, x, p: f(x, 1)),
    *each([F.layer_norm, torch.layer_norm], lambda f, x, p: f(x, (3, 4), p[0], p[1], 0.1)),
    (F.layer_norm, lambda f, x, p: f(x.mT, (3,), p[0, :, 0].float(), p[1, :, 0].float())),
    *each([F.rms_norm, torch.rms_norm], lambda f, x, p: f(x * 1e-3, [4], p[0, 0])),
    *each([torch.linalg.vector_norm, torch.norm, Tensor.norm, F.normalize, torch.linalg.norm]),
    (torch.logsumexp, lambda f, x, p: f(x, axis=0, keepdims=True)),
    (F.logsigmoid, lambda f, x, p: f(x.mT)),
    *each(
        [torch.linalg.vector_norm, torch.linalg.norm, torch.norm], lambda f, x, p: f(x, 2, 1, True)
    ),
    (F.cosine_similarity, lambda f, x, p: f(x, p)),
    (torch.cdist, lambda f, x, p: f(x.float(), p.float())),
    (F.cross_entropy, lambda f, x, p: f(x, LABELS, p[0, :, 0].detach(), label_smoothing=0.1)),
    (F.cross_entropy, lambda f, x, p: f(x, p, reduction="none")),
    (F.cross_entropy, lambda f, x, p: f(x[0, 0], LABELS[0, 1])),
    (F.binary_cross_entropy_with_logits, lambda f, x, p: f(x, p, pos_weight=p[0, 0].detach())),
]

THEIRS = {
    "in place": lambda x: F.silu(x.clone(), inplace=True),
    "complex": lambda x: torch.tanh(x + 1j),
    "integers": lambda x: torch.sigmoid(x.long()),
    "a threshold": lambda x: F.softplus(x, 1, 0.5),
    "a negative beta": lambda x: F.softplus(x, -1),
    "a negative alpha": lambda x: F.celu(x, -1.0),
    "an eps": lambda x: torch.logit(x, 0.1) + F.normalize(x, eps=9.0),
    "another norm": lambda x: x.norm(1) + torch.cdist(x, x, 1),
    "out": lambda x: torch.sigmoid(x, out=torch.empty(0)),
    "no axes": lambda x: F.normalize(x, dim=()),
    "a spectral norm": lambda x: torch.linalg.norm(x[0], 2),
    "two dtypes": lambda x: torch.logaddexp(x, torch.tensor(1.0).double()),
    "an old reduction": lambda x: F.cross_entropy(x, LABELS, size_average=False),
    "sparse": lambda x: torch.tanh(x.to_sparse()),
}


@pytest.fixture
def operands(rng):
    return torch.tensor(rng.normal(size=(2, 3, 4))), torch.tensor(rng.uniform(0.1, 0.9, (2, 3, 4)))


def test_every_counterpart_is_tested():
    assert {function for function, _ in OURS} == COUNTERPARTS.keys()


@pytest.mark.parametrize(
    ("dtype", "is_autocast"),
    [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)],
)
@pytest.mark.parametrize(("function", "call"), OURS, ids=[each.__name__ for each, _ in OURS])
def test_ours_runs_and_agrees_with_torchs(function, call, dtype, is_autocast, operands):
    def outcome():
        leaves = [x.to(dtype).requires_grad_() for x in operands]
        with torch.autocast("cpu", enabled=is_autocast):
            value = call(function, *leaves)
        return value, torch.autograd.grad(value.sin().sum(), leaves, materialize_grads=True)

    wanted = outcome()
    with stable_ops(), ao.use("portable"), logging_decisions() as log:
        got = outcome()
    assert log
    assert got[0].stride() == wanted[0].stride()
    tolerance = 1e-5 if dtype == torch.float32 else 0.05
    assert_close(got[0], wanted[0], rtol=tolerance, atol=tolerance)
    for ours, theirs in zip(got[1], wanted[1], strict=True):
        assert_close(ours, theirs, rtol=0, atol=tolerance * max(1, theirs.abs().max().item()))


@pytest.mark.parametrize("call", THEIRS.values(), ids=THEIRS)
def test_a_call_whose_meaning_we_cannot_keep_runs_torchs(call, operands):
    x = operands[0].float()
    with warnings.catch_warnings(action="ignore"):
        with stable_ops(), logging_decisions() as log:
            got = call(x)
        assert_close(got, call(x), rtol=0, atol=0)
    assert not log


def test_an_option_that_we_would_refuse_runs_torchs_when_compiled(operands):
    def model(x):
        return F.rms_norm(x, (4,), eps=1e-40) + F.celu(x, -1.0) + F.leaky_relu(x, 1e35)

    torch.compiler.reset()
    x = operands[0].float()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(stable_ops()(compiled)(x), model(x))


def test_bad_arguments_get_torchs_own_errors():
    x = torch.zeros(2, 3)
    with stable_ops():
        with pytest.raises(IndexError, match="Target 3 is out of bounds"):
            F.cross_entropy(x, torch.tensor([0, 3]))
        with pytest.raises(IndexError, match="Dimension out of range"):
            x.softmax(2)
        with pytest.raises(RuntimeError, match="normalized_shape"):
            F.layer_norm(x, (2,))


def is_ours():
    return bool(nn.LogSoftmax(0)(torch.tensor([0.0, -30.0]))[0] < 0)


def test_it_holds_in_one_thread_until_its_block_or_function_ends():
    with stable_ops(), ThreadPoolExecutor(1) as pool:
        assert is_ours()
        assert not pool.submit(is_ours).result()
    assert stable_ops()(is_ours)()
    assert stable_ops()(torch.inference_mode()(torch.no_grad()(is_ours)))()
    with pytest.raises(ZeroDivisionError):
        stable_ops()(lambda: 1 / 0)()
    assert not is_ours()


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_checkpoint_is_recomputed_with_the_ops_that_it_ran(is_inside, use_reentrant):
    def block(x):
        return x.softmax(0)  # torch's saves its result, and ours its input

    x = torch.tensor([0.5, -1.0, 2.0], requires_grad=True)
    wanted = torch.autograd.grad(block(x)[0], x)[0]
    with stable_ops(), logging_decisions() as log:
        y = checkpoint(stable_ops()(block) if is_inside else block, x, use_reentrant=use_reentrant)
    y[0].backward()
    assert_close(x.grad, wanted)
    assert bool(log) == is_inside


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_compiled_model(is_inside):
    torch.manual_seed(0)
    model = nn.Sequential(nn.LayerNorm(2), nn.GELU(), nn.Linear(2, 2))

    def step(x):
        return F.cross_entropy(model(x), LABELS[0, :1]), x.log_softmax(1)

    def with_mode(x):
        with stable_ops():
            return step(x)

    torch.compiler.reset()
    x = torch.tensor([[0.0, -30.0]], requires_grad=True)
    compiled = torch.compile(with_mode if is_inside else step, fullgraph=True, backend="aot_eager")
    loss, log_p = compiled(x) if is_inside else stable_ops()(compiled)(x)
    assert log_p[0, 0].item() == pytest.approx(-9.357623e-14, rel=1e-6, abs=0)
    weights = [*model.parameters()]
    assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(step(x)[0], weights))


def test_the_docstrings_example():
    names = {"torch": torch, "stable_ops": stable_ops}
    test = doctest.DocTestParser().get_doctest(stable_ops.__doc__, names, "stable_ops", None, None)
    assert doctest.DocTestRunner().run(test) == (0, 1)


def test_the_log_says_whose_function_ran(caplog):
    model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.SiLU(inplace=True), torch.nn.ReLU())
    with caplog.at_level("DEBUG", "arrayops_torch"), stable_ops():
        model(torch.ones(3))
    assert caplog.messages == ["gelu ran on arrayops", "silu ran on torch"]
