"""What the kit trusts: its two references, its rounding, its judge and the declared bounds."""

import ast
import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from importlib.util import find_spec, resolve_name
from math import inf, nan
from pathlib import Path
from pkgutil import iter_modules

import mpmath
import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS
from arrayops._definition.op import Bounds
from arrayops.conformance import _reference
from arrayops.conformance._cases import edges
from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.catalogue import _LISTED, OPS_UNDER_TEST
from arrayops.conformance._cases.oracle import Oracle
from arrayops.conformance._checks.ulps import ulps
from arrayops.conformance._reference import elementwise, scans
from arrayops.conformance._reference.arithmetic import PERIOD, Arithmetic, Multiprecision, floats
from arrayops.conformance._reference.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS
from arrayops.conformance._reference.terms import Terms


@pytest.fixture(autouse=True)
def _references_overflow_on_purpose():
    with np.errstate(all="ignore"):
        yield


# The float64 reference against the mpmath one


def thinned(op, case):
    """The case with a few of its rows, or of its single numbers, for mpmath to afford."""
    chosen = {}

    def thin(name, value):
        if not isinstance(value, np.ndarray) or value.ndim == 0:
            return value
        if (op, name) == ("logmatmulexp", "b"):
            return value[..., :PERIOD] if value.ndim > 1 else value
        if len(value) <= 16 or name in getattr(OPS[op], "by_entry", ()):
            return value[:, :300] if value.ndim == 2 else value
        rows = np.arange(len(value))
        if value.ndim > 1:
            some = np.linspace(0, len(value) - 1, 2 if value.shape[-1] > 2 else 6, dtype=int)
        else:  # a sweep ends with its zeros, infinities and largest numbers
            some = np.concatenate([rows[: -12 : math.ceil(len(value) / 30)], rows[-12:]])
        return value[chosen.setdefault(len(value), some)]

    arguments = {name: thin(name, value) for name, value in case.arguments.items()}
    return replace(case, arguments=arguments, direction=thin("direction", case.direction))


def answers(oracle, case):
    """Everything that the checks ask of an oracle, by name."""
    found = {f"value {index}": value for index, value in enumerate(oracle.values)}
    if case.order >= 1:
        found |= dict(zip([f"vjp in {name}" for name in case.wrt], oracle.gradients(), strict=True))
        found[f"jvp along {case.wrt[-1]}"] = oracle.tangent(case.wrt[-1])
    if case.order >= 2:
        products = oracle.hessian_products(case.wrt[-1])
        found |= dict(zip([f"second in {name}" for name in case.wrt], products, strict=True))
    return found


CLOSE = FLOAT32.epsilon / 2048  # a thousandth of a float32 ULP
# These sizes magnify the value's rounding, for they add 4 times the value, or its square root.
# A size only picks a power of two, so the second can be that far off.
SIZE_TOLERANCES = {"kl_div_with_logits": 4 * CLOSE, "cosine": 1 / 32}


def assert_agree(fast, exact, what, size_tolerance=CLOSE):
    """In the value, and in the size that sets its ULP."""
    for field, share in (("value", CLOSE), ("size", size_tolerance)):
        tolerance = share * np.maximum(floats(exact.size), FLOAT32.tiny)
        got, wanted = floats(getattr(fast, field)), floats(getattr(exact, field))
        is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        is_close = np.isfinite(wanted) & (np.abs(got - wanted) <= tolerance)
        wrong = ~(is_same | is_close)
        assert not wrong.any(), f"{what}: {field} is {got[wrong]}, not {wanted[wrong]}"


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS_UNDER_TEST)
def test_the_float64_reference_agrees_with_mpmath(op):
    op_under_test = OPS_UNDER_TEST[op]
    cases = [thinned(op, case) for case in op_under_test.inputs.hard_cases(FLOAT32, False)]
    assert cases
    for case in cases:
        fast, exact = (
            answers(Oracle(op_under_test.formula, case, system(FLOAT32.tiny, case.copies)), case)
            for system in (Arithmetic, Multiprecision)
        )
        size_tolerance = SIZE_TOLERANCES.get(case.arguments.get("metric", op), CLOSE)
        for what in exact:
            assert_agree(fast[what], exact[what], f"{case.name}, {what}", size_tolerance)


# The mpmath reference against definitions from the textbook, differentiated numerically

DIGITS = 40
exp, log, sqrt = (np.frompyfunc(each, 1, 1) for each in (mpmath.exp, mpmath.log, mpmath.sqrt))


def exact(values):
    return np.asarray(np.frompyfunc(mpmath.mpf, 1, 1)(values), dtype=object)


with mpmath.workdps(DIGITS):
    # The closed forms that make mean 0 and variance 1 a fixed point of selu.
    TAIL = mpmath.erfc(mpmath.sqrt(0.5)) * mpmath.exp(0.5)
    SELU_ALPHA = mpmath.sqrt(2 / mpmath.pi) / (1 - TAIL)
    SQUARES = mpmath.erfc(mpmath.sqrt(2)) * mpmath.exp(2) - 2 * TAIL + 1
    SELU_SCALE = mpmath.sqrt(2 / (1 + SELU_ALPHA**2 * SQUARES))


def softplus(x, beta):
    return mpmath.log(1 + mpmath.exp(beta * x)) / beta


def selu(x):
    return SELU_SCALE * (x if x > 0 else SELU_ALPHA * (mpmath.exp(x) - 1))


def elu(x, alpha):
    return x if x > 0 else alpha * (mpmath.exp(x) - 1)


def gelu(x, approximate):
    if approximate == "none":
        return x * mpmath.ncdf(x)
    inner = mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)
    return x * (1 + mpmath.tanh(inner)) / 2


def leaky_relu(x, negative_slope):
    return x if x > 0 else negative_slope * x


def entrywise(function):
    return lambda x, **options: np.frompyfunc(partial(function, **options), 1, 1)(x)


def backward(function):
    def slope(x, **options):
        return mpmath.diff(partial(function, **options), x)

    return lambda grad, x, **options: grad * entrywise(slope)(x, **options)


def softmax(x, axis, where=True):
    return exp(x) * where / np.sum(exp(x) * where, axis, keepdims=True)


def logsumexp(x, axis, b=1, where=True, return_sign=False):
    return log(abs(np.sum(b * exp(x) * where, axis)))


def softmax_backward(grad, y, axis):
    return y * (grad - np.sum(y * grad, axis, keepdims=True))


def log_softmax_backward(grad, y, axis):
    return grad - exp(y) * np.sum(grad, axis, keepdims=True)


def cross_entropy(
    logits, target, where=True, weight=1, ignore_index=None, label_smoothing=0, reduction="mean"
):
    kept, divisor = np.broadcast_to(where, logits.shape), len(logits)
    if target.dtype != object:
        target, counted = np.eye(3)[target], (target != ignore_index)[:, None]
        divisor, weight = np.sum(target * counted * weight), counted * weight
    smoothing = mpmath.mpf(label_smoothing)
    smoothed = (1 - smoothing) * target + smoothing * kept / kept.sum(-1, keepdims=True)
    logs = logits - logsumexp(logits, -1, where=where)[:, None]
    losses = -np.sum(weight * smoothed * logs, -1)
    return {"none": losses, "sum": np.sum(losses), "mean": np.sum(losses) / divisor}[reduction]


def binary_cross_entropy(logits, target, weight, pos_weight):
    p = 1 / (1 + exp(-logits))
    return -np.sum(weight * (pos_weight * target * log(p) + (1 - target) * log(1 - p))) / p.size


def focal_loss(logits, target, alpha, gamma):
    p = 1 / (1 + exp(-logits))
    losses = -(target * log(p) + (1 - target) * log(1 - p))
    hit, weight = (a * target + (1 - a) * (1 - target) for a in (p, alpha))
    return np.sum(weight * (1 - hit) ** gamma * losses) / p.size


def kl_div(p_logits, q_logits):
    p, q = softmax(p_logits, -1), softmax(q_logits, -1)
    return np.sum(p * log(p / q), -1)


def norm(x):
    return sqrt(np.sum(x * x, -1, keepdims=True))


def rms_norm(x, weight, eps, bias=0):
    return x / sqrt(norm(x) ** 2 / x.shape[-1] + eps) * weight + bias


def cdist(x, y=None, metric="euclidean", scale=1):
    squares = np.sum(((x[:, None] - (x if y is None else y)) / scale) ** 2, axis=-1)
    return sqrt(squares) if metric == "euclidean" else squares


def matern(x, y=None, nu=inf, length_scale=1, inverse_length_scale=1, amplitude=1):
    def correlation(r):
        if nu == inf:
            return mpmath.exp(-(r**2) / 2)
        order, z = mpmath.mpf(nu), mpmath.sqrt(2 * mpmath.mpf(nu)) * r
        if z == 0:
            return mpmath.mpf(1)
        return 2 ** (1 - order) / mpmath.gamma(order) * z**order * mpmath.besselk(order, z)

    distances = cdist(x, y, scale=length_scale / inverse_length_scale)
    return amplitude**2 * entrywise(correlation)(distances)


X = [-20.0, -1.5, -0.001, 0.25, 3.0, 20.0]
POSITIVE = {"x": X[3:]}
GRAD = [0.5, -2.0, 1.25, 3.0, -0.75, 1.0]
ROWS = {"x": [[0.5, -1.25, 2.0], [-3.0, 12.0, 0.75]], "axis": -1}
MASKED = ROWS | {"where": [[True, False, True], [True, True, True]]}
GRAD_ROWS = {"grad": [[0.5, -2.0, 1.25]], "axis": -1}
LOGITS, OTHER = {"logits": ROWS["x"]}, [[0.25, 0.125, 0.5], [1.0, 0.0, 0.75]]
WEIGHT = {"weight": [0.5, 2.0, 1.25]}
SMOOTHED = LOGITS | WEIGHT | {"label_smoothing": 0.2}
LAYER = {"x": ROWS["x"], "eps": 0.1} | WEIGHT
POINTS = {"x": [[0.5, -1.0]], "y": [[1.25, 0.25], [-0.5, -0.75]]}
SCALED = {"x": [[0.5, -1.0]], "y": [[1.25, 0.25]], "length_scale": [0.75, 2.0], "amplitude": [1.5]}
BIASED = {"bias": GRAD[:3], "target": [2, 0], "label_smoothing": 0.2}
EQUAL = {"x": [[0.5]], "y": [[0.5]], "inverse_length_scale": [1.25]}

# For each op: its definition, and the arguments to try it on.
TEXTBOOK = {
    "softplus": (entrywise(softplus), [{"x": X, "beta": 1.0}, {"x": X, "beta": 0.3}]),
    "sigmoid": (lambda x: 1 / (1 + exp(-x)), [{"x": X}]),
    "softplus_inverse": (lambda x, beta: log(exp(x * beta) - 1) / beta, [POSITIVE | {"beta": 0.3}]),
    "log_sigmoid": (lambda x: -log(1 + exp(-x)), [{"x": X}]),
    "logit": (lambda x: log(x / (1 - x)), [{"x": [0.001, 0.4, 0.6, 0.99]}]),
    "tanh": (entrywise(mpmath.tanh), [{"x": X}]),
    "silu": (lambda x: x / (1 + exp(-x)), [{"x": X}]),
    "gelu": (entrywise(gelu), [{"x": X, "approximate": each} for each in ("none", "tanh")]),
    "mish": (entrywise(lambda x: x * mpmath.tanh(softplus(x, 1))), [{"x": X}]),
    "elu": (entrywise(elu), [{"x": X, "alpha": -1.7}]),
    "celu": (entrywise(lambda x, alpha: alpha * elu(x / alpha, 1)), [{"x": X, "alpha": 0.3}]),
    "log1mexp": (lambda x: log(1 - exp(x)), [{"x": X[:3]}]),
    "log_cosh": (entrywise(lambda x: mpmath.log(mpmath.cosh(x))), [{"x": X}]),
    "logaddexp": (lambda x1, x2: log(exp(x1) + exp(x2)), [{"x1": X, "x2": GRAD}]),
    "logsubexp": (lambda x1, x2: log(exp(x1) - exp(x2)), [{"x1": X[3:], "x2": X[:3]}]),
    "xlogy": (lambda x, y: x * log(y), [{"x": GRAD[:3], "y": X[3:]}]),
    "xlog1py": (lambda x, y: x * log(1 + y), [{"x": GRAD[:4], "y": X[2:]}]),
    "log_ndtr": (entrywise(lambda x: mpmath.log(mpmath.ncdf(x))), [{"x": [*X[:5], -8.5, 5.0]}]),
    "log_ndtr_diff": (
        lambda lower, upper: log(entrywise(mpmath.ncdf)(upper) - entrywise(mpmath.ncdf)(lower)),
        [
            {"lower": [a], "upper": [b]}
            for a, b in [(-9.0, -8.5), (-0.5, 2.0), (1.0, 1.001), (-1e-3, 2e-3)]
        ],
    ),
    "log_beta": (
        lambda a, b: log(np.frompyfunc(mpmath.beta, 2, 1)(a, b)),
        [{"a": [0.001, 3.0], "b": [0.25, 5000.0]}],
    ),
    "log_bessel_i": (
        entrywise(lambda x, nu, scaled: mpmath.log(mpmath.besseli(nu, x)) - scaled * x),
        [{"x": [0.25, 9.0, 70.0], "nu": nu, "scaled": nu < 2} for nu in (0.0, 0.3, 2.0, 61.0)],
    ),
    "log1m_softmax": (lambda x, **rest: log(1 - softmax(x, **rest)), [ROWS, MASKED]),
    "sigmoid_focal_loss": (
        focal_loss,
        [{"logits": X[1:4], "target": OTHER[1], "alpha": 0.25, "gamma": 1.5}],
    ),
    "selu": (entrywise(selu), [{"x": X}]),
    "leaky_relu": (entrywise(leaky_relu), [{"x": X, "negative_slope": -2.3}]),
    "safe_sqrt": (lambda x: sqrt(x), [{"x": [0.001, 2.0, 300.0]}]),
    "softplus_backward": (backward(softplus), [{"grad": GRAD, "x": X, "beta": 0.3}]),
    "selu_backward": (backward(selu), [{"grad": GRAD, "x": X}]),
    "leaky_relu_backward": (backward(leaky_relu), [{"grad": GRAD, "x": X, "negative_slope": 0.2}]),
    "softmax": (softmax, [ROWS, MASKED, ROWS | {"axis": None}]),
    "log_softmax": (lambda x, axis: log(softmax(x, axis)), [ROWS, ROWS | {"axis": 0}]),
    "logsumexp": (
        logsumexp,
        [
            ROWS,
            MASKED | {"b": [0.5, 2.0, 0.0]},
            ROWS | {"b": [1.0, 2.0, -3.0], "return_sign": True},
        ],
    ),
    "logmeanexp": (
        lambda x, axis, where=True: (
            logsumexp(x, axis, where=where) - log(np.sum((x != nan) & where, axis) * exact(1))
        ),
        [ROWS, MASKED, ROWS | {"x": [[0.001, -0.002]]}],
    ),
    "logcumsumexp": (
        lambda x, reverse: log(np.cumsum(exp(x)[:: 1 - 2 * reverse]))[:: 1 - 2 * reverse],
        [{"x": GRAD[:5], "reverse": reverse} for reverse in (False, True)],
    ),
    "logmatmulexp": (
        lambda a, b: log(exp(a) @ exp(b)),
        [{"a": ROWS["x"], "b": GRAD[:3]}, {"a": GRAD[:2], "b": POINTS["y"]}],
    ),
    "cross_entropy": (
        cross_entropy,
        [
            SMOOTHED | {"target": [2, 1], "where": MASKED["where"]},
            SMOOTHED | {"target": [2, 1], "ignore_index": 1},
            SMOOTHED | {"target": OTHER, "reduction": "none"},
            LOGITS | {"target": [0, 1], "reduction": "sum"},
        ],
    ),
    "binary_cross_entropy_with_logits": (
        binary_cross_entropy,
        [{"logits": X[1:4], "target": OTHER[1], "pos_weight": [1.5]} | WEIGHT],
    ),
    "entropy_with_logits": (
        lambda logits: -np.sum(softmax(logits, -1) * log(softmax(logits, -1)), -1),
        [LOGITS],
    ),
    "kl_div_with_logits": (kl_div, [{"p_logits": ROWS["x"], "q_logits": OTHER[0]}]),
    "vector_norm": (lambda x, axis: norm(x)[:, 0], [ROWS]),
    "normalize": (lambda x, axis: x / norm(x), [ROWS]),
    "cosine_similarity": (
        lambda x1, x2: np.sum(x1 / norm(x1) * x2 / norm(x2), -1),
        [{"x1": ROWS["x"], "x2": OTHER[0]}],
    ),
    "layer_norm": (
        lambda x, **rest: rms_norm(x - np.sum(x, -1, keepdims=True) / 3, **rest),
        [LAYER | {"x": ROWS["x"][:1], "bias": GRAD[:3]}],
    ),
    "rms_norm": (rms_norm, [LAYER]),
    "softmax_backward": (softmax_backward, [GRAD_ROWS | {"y": [[0.125, 0.25, 0.6]]}]),
    "log_softmax_backward": (log_softmax_backward, [GRAD_ROWS | {"y": [[-2.0, -1.5, -0.5]]}]),
    "cdist": (cdist, [POINTS, POINTS | {"metric": "sqeuclidean"}]),
    "rbf": (matern, [SCALED, EQUAL, {"x": POINTS["y"]}]),
    "matern": (
        matern,
        [SCALED | {"nu": nu} for nu in (0.5, 1.5, 2.5, inf)]
        + [{"x": [[0.5]], "y": [[1.25]], "nu": nu} for nu in (0.3, 3.25, 6.75)]
        + [EQUAL | {"nu": nu} for nu in (1.5, 2.5, 3.25)],
    ),
    "kernel_matmul": (
        lambda v, **rest: matern(nu=2.5, **rest) @ v,
        [POINTS | {"v": GRAD[:2]}, EQUAL | {"v": [GRAD[:2]]}],
    ),
    "kernel_logsumexp": (
        lambda log_v, kernel=None, **rest: log(matern(**rest) @ exp(log_v)),
        [POINTS | {"log_v": GRAD[:2]}, SCALED | {"log_v": [0.5], "kernel": ao.matern, "nu": 1.5}],
    ),
    "linear_cross_entropy": (
        lambda hidden, weight, bias, **rest: cross_entropy(hidden @ weight.T + bias, **rest),
        [{"hidden": [[0.5], [-2.0]], "weight": [[1.0], [0.25], [-1.5]]} | BIASED],
    ),
}


def own_value(op, x):
    """Stands for the definition of a new function of one array, to check its derivatives."""
    value = getattr(elementwise, op)(Multiprecision(FLOAT64.tiny), x)[0]
    return value.value if isinstance(value, Terms) else value


def derivative(definition, arguments, *moves):
    """The mixed derivative of `definition` along each (argument's name, direction) of `moves`."""

    def moved(*steps):
        there = dict(arguments)
        for step, (name, direction) in zip(steps, moves, strict=True):
            there[name] = there[name] + exact(direction) * step
        return definition(**there)

    return mpmath.diff(moved, (0,) * len(moves), (1,) * len(moves))


def assert_exact(terms, wanted, what):
    """Far beyond float64: to 25 digits of the terms' sizes."""
    assert terms.value.shape == np.shape(wanted), what
    error = abs(exact(terms.value) - wanted)
    assert np.all(error <= exact(terms.size) * 1e-25 + 1e-35), f"{what}: {terms.value}, {wanted}"


@pytest.mark.parametrize("op", OPS_UNDER_TEST)
@mpmath.workdps(DIGITS)
def test_the_mpmath_reference_agrees_with_the_textbook(op):
    definition, calls = TEXTBOOK.get(op) or (partial(own_value, op), [{"x": X}])
    for call in calls:
        arrays = {name: np.array(value) for name, value in call.items() if isinstance(value, list)}
        check_against_definition(OPS_UNDER_TEST[op], definition, Case(op, FLOAT64, call | arrays))


def check_against_definition(op_under_test, definition, case):
    oracle = Oracle(op_under_test.formula, case)
    arguments = case.arguments | {name: exact(case.arguments[name]) for name in case.wrt}

    def pulled_back(**there):
        return np.sum(definition(**there) * oracle.cotangent)

    def gradient(name, *moves):
        shape = arguments[name].shape
        units = np.eye(math.prod(shape)).reshape(-1, *shape)
        entries = [derivative(pulled_back, arguments, (name, unit), *moves) for unit in units]
        return np.reshape(entries, shape)

    def tangent(*moves):
        shape = oracle.cotangent.shape
        entries = [
            derivative(
                lambda index=index, **there: np.asarray(definition(**there))[index],
                arguments,
                *moves,
            )
            for index in np.ndindex(shape)
        ]
        return np.reshape(entries, shape)

    assert_exact(oracle.values[0], definition(**arguments), f"value of {case}")
    for name, terms in zip(case.wrt, oracle.gradients(), strict=True):
        assert_exact(terms, gradient(name), f"vjp in {name} of {case}")
        move = (name, oracle.tangent_of(name))
        assert_exact(oracle.tangent(name), tangent(move), f"jvp along {name} of {case}")
        for other, product in zip(case.wrt, oracle.hessian_products(name), strict=True):
            assert_exact(product, gradient(other, move), f"second in {name}, {other} of {case}")
        second = sum(tangent(move, (other, oracle.second_tangent_of(other))) for other in case.wrt)
        assert_exact(oracle.second_tangent(name), second, f"second along {name} of {case}")


def test_a_periodic_row_stands_for_the_long_one():
    x = seeded("period").standard_normal((2, 13))
    short = Case("short", FLOAT32, {"x": FLOAT32.round(x)}, direction=np.cos(x), copies=5)
    tiled = {"x": short.in_memory(short.arguments["x"])}
    long = Case("long", FLOAT32, tiled, direction=short.in_memory(short.direction))
    formula = OPS_UNDER_TEST["log_softmax"].formula
    got, wanted = (answers(Oracle(formula, case), case) for case in (short, long))
    for what, terms in wanted.items():
        np.testing.assert_allclose(np.tile(got[what].value, 5), terms.value, rtol=1e-11)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_two_running_sums_agree(reverse):
    x = 40 * seeded("scan").standard_normal((11, 2))
    options = {"x": FLOAT32.round(np.where(x < -30, -inf, x)), "axis": 0, "reverse": reverse}
    case = Case("scan", FLOAT32, options, order=1)
    got, wanted = (answers(Oracle(f, case), case) for f in (scans.by_doubling, scans.by_prefixes))
    for what, terms in wanted.items():
        assert_agree(got[what], terms, what)


# Rounding


@pytest.mark.parametrize("format", [FLOAT16, BFLOAT16, FLOAT32], ids=lambda format: format.name)
def test_rounding_is_to_nearest_with_ties_to_even(format):
    unsigned = np.dtype(f"u{format.dtype.itemsize}")
    infinity = int(np.array(inf, format.dtype).view(unsigned))
    # Every pair of neighbours in 16 bits; in float32, an odd stride through them, and the last.
    bits = np.append(np.arange(0, infinity, 1 if format.is_half else 32_771), infinity - 1)
    below, above = (floats(each.astype(unsigned).view(format.dtype)) for each in (bits, bits + 1))
    middle = (below + np.minimum(above, 2.0**format.max_exponent)) / 2
    # One float64 step from a tie is where a cast by way of float32 goes wrong.
    for given, wanted in [
        (below, below),
        (np.nextafter(middle, 0), below),
        (middle, np.where(bits % 2 == 0, below, above)),
        (np.nextafter(middle, inf), above),
    ]:
        np.testing.assert_array_equal(floats(format.round(given)), wanted)
        np.testing.assert_array_equal(floats(format.round(-given)), -wanted)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_rounding_keeps_special_values(format):
    smallest = format.tiny * format.epsilon
    values = np.array([0.0, -0.0, inf, -inf, nan, smallest, format.largest, 1 + format.epsilon])
    rounded = format.round(values)
    assert rounded.dtype == format.dtype
    np.testing.assert_array_equal(floats(rounded), values)
    assert np.signbit(floats(rounded[:2])).tolist() == [False, True]


# The judge

ULP, TINY, LARGEST = 2.0**-23, 2.0**-126, (2 - 2.0**-23) * 2.0**127


def judged(system, got, value, size=None, format=FLOAT32, is_gradient=False, **allowances):
    m = system(format.working.tiny)
    wanted = Terms(
        m, m.array([value]), m.array([abs(value) if size is None else size]), **allowances
    )
    return ulps(np.array([got]), wanted, format, format.working, is_gradient).item()


EXAMPLES = {
    "exact": (0, 1.5, 1.5, {}),
    "above": (3, 1 + 3 * ULP, 1.0, {}),
    "a fraction": (0.25, -1.5, -1.5 - ULP / 4, {}),
    "the exact value sets the binade": (2, 2.0, 2 - 2 * ULP, {}),
    "and does from above": (0.5, 2 - ULP, 2.0, {}),
    "terms that overflow": (0, inf, 1e37, {"size": 1e41}),
    "do not excuse a NaN": (inf, nan, 1e37, {"size": 1e41}),
    "the wrong sign": (2**24, -1.0, 1.0, {}),
    "subnormal spacing": (3, 8 * TINY * ULP, 5 * TINY * ULP, {}),
    "a subnormal for 0": (1, TINY * ULP, 0.0, {}),
    "bfloat16": (1, 1 + 2.0**-7, 1.0, {"format": BFLOAT16}),
    "float16": (1, 1 + 2.0**-10, 1.0, {"format": FLOAT16}),
    "float64": (1, 1 + 2.0**-52, 1.0, {"format": FLOAT64}),
    "both NaN": (0, nan, nan, {}),
    "NaN for a number": (inf, nan, 1.0, {}),
    "NaN for an underflow": (inf, nan, TINY / 2, {}),
    "a number for NaN": (inf, 0.0, nan, {}),
    "NaN for infinity": (inf, nan, inf, {}),
    "both infinite": (0, -inf, -inf, {}),
    "the wrong infinity": (inf, -inf, inf, {}),
    "the largest for infinity": (inf, LARGEST, inf, {}),
    "infinity follows the largest": (1, inf, LARGEST, {}),
    "a true overflow": (0, inf, 2.0**200, {}),
    "an overflow that saturates": (1, LARGEST, 2.0**200, {}),
    "1: slack is taken off": (2, 1 + 10 * ULP, 1.0, {"slack": 8}),
    "1: but not below 0": (0, 1 + 3 * ULP, 1.0, {"slack": 8}),
    "1: in the working type": (0.75, 1 + 2.0**-7, 1.0, {"slack": 2**14, "format": BFLOAT16}),
    "1: and hides no NaN": (inf, nan, 1.0, {"slack": 8000}),
    "2: the terms set the unit": (3, 2.0**-10 + 12 * ULP, 2.0**-10, {"size": 5.0}),
    "2: which is otherwise small": (12 * 2**10, 2.0**-10 + 12 * ULP, 2.0**-10, {}),
    "3: a subnormal may be 0": (0, 0.0, TINY / 2, {}),
    "3: but nothing else": (2**21, TINY / 4, TINY / 2, {}),
    "3: a normal number may not": (2**23, 0.0, TINY, {}),
    "3: nor a float16 subnormal": (16, 0.0, 2.0**-20, {"format": FLOAT16}),
    "3: a gradient may vanish": (0, 0.0, 1.0, {"vanishing": 1, "is_gradient": True}),
    "3: by its share": (2**22, 0.0, 1.0, {"vanishing": 0.5, "is_gradient": True}),
    "3: a value may not": (2**23, 0.0, 1.0, {"vanishing": 1}),
}


@pytest.mark.parametrize("system", [Arithmetic, Multiprecision])
@pytest.mark.parametrize(("error", "got", "value", "options"), EXAMPLES.values(), ids=EXAMPLES)
def test_the_judge(system, error, got, value, options):
    assert judged(system, got, value, **options) == error


def test_the_judge_measures_a_relative_error():
    m = Arithmetic(TINY)
    wanted = Terms(m, m.array([3.0]), m.array([6.0]))
    assert ulps(np.array([3.75]), wanted, FLOAT32, FLOAT32, False, is_relative=True) == 0.125


def test_the_judge_sees_beyond_float64():
    m = Multiprecision(FLOAT64.tiny)
    tenth = m.array(["0.1"])
    error = ulps(np.array([0.1]), Terms(m, tenth, tenth), FLOAT64, FLOAT64, False).item()
    assert error == pytest.approx(float((Fraction(0.1) - Fraction(1, 10)) * 2**56))


# Independence and coverage


def imports_of(module):
    """The modules that a module's source imports, in functions too."""
    spec = find_spec(module)
    for node in ast.walk(ast.parse(Path(spec.origin).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), spec.parent)


def test_the_reference_imports_nothing_from_the_ops():
    pending = [f"{_reference.__name__}.{each.name}" for each in iter_modules(_reference.__path__)]
    reached = set(pending)
    while pending:
        found = set(imports_of(pending.pop())) - reached
        reached |= found
        pending += [name for name in found if name.startswith("arrayops.conformance")]
    assert {"mpmath", "arrayops.conformance._reference.formats"} <= reached
    ours = {name for name in reached if name.startswith("arrayops")}
    assert {name for name in ours if not name.startswith("arrayops.conformance.")} == set()


def test_every_public_op_is_under_test():
    assert OPS_UNDER_TEST.keys() == OPS.keys()
    assert all(
        op_under_test.function is getattr(ao, name)
        for name, op_under_test in OPS_UNDER_TEST.items()
    )


def test_every_catalogued_op_has_a_definition_and_edges_that_owe_nothing_to_its_reference():
    assert {
        op_under_test.name for op_under_test in _LISTED
    } <= TEXTBOOK.keys() & edges._TABLE.keys()


# The loosest bounds that the library promises. An op may declare tighter ones.
PROMISED = {
    "softplus sigmoid log_sigmoid logit tanh elu selu leaky_relu": Bounds(4, 8, 32, 0.501),
    "softmax log_softmax logsumexp softmax_backward log_softmax_backward": Bounds(8, 16, 64, 0.52),
    "logmeanexp logcumsumexp logmatmulexp": Bounds(8, 16, 64, 0.52),
    "cross_entropy binary_cross_entropy_with_logits": Bounds(8, 16, 64, 0.52),
    "entropy_with_logits kl_div_with_logits linear_cross_entropy": Bounds(8, 16, 64, 0.52),
    "vector_norm normalize cosine_similarity layer_norm rms_norm": Bounds(8, 16, 64, 0.52),
    "log_ndtr log_ndtr_diff log1m_softmax sigmoid_focal_loss": Bounds(16, 32, 64, 0.52),
    "log_beta log_bessel_i": Bounds(64, 128, 512, 0.52),
    "cdist rbf matern kernel_matmul kernel_logsumexp": Bounds(8, 16, 128, 0.52, plus_sqrt_d=True),
}
ANY_OTHER_ELEMENTWISE = Bounds(8, 16, 32, 0.501)


@pytest.mark.parametrize("op", OPS)
def test_no_declared_bound_is_looser_than_promised(op):
    listed = (bounds for names, bounds in PROMISED.items() if op in names.split())
    promised = next(listed, ANY_OTHER_ELEMENTWISE)
    for field in Bounds._fields:
        assert getattr(OPS[op].bounds, field) <= getattr(promised, field), field


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("float32", 5e-5)])
def test_nor_is_that_of_matern_with_no_closed_form(dtype, error):
    declared = OPS["matern"].bounds_for({"nu": 1.7}, dtype)
    promised = Bounds(error, 10 * error, 100 * error, 0.65, is_relative=True)
    assert declared.is_relative
    assert all(np.less_equal(declared, promised))
