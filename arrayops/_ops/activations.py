"""Activations. Each derivative is taken from the input, never from a rounded result.

The branch that `where` discards is given a harmless input, because a tool that differentiates
the formula itself would multiply its infinity by 0.
"""

from arrayops._dispatch import dispatch
from arrayops._formula import Formula, Math
from arrayops._op import Bounds, Op, public
from arrayops._ops.guards import lifted_exp, nan_or_zero, tail_factor, weighted
from arrayops._options import finite, positive
from arrayops._rules import Partials
from arrayops._types import Array


def _minus_abs(xp: Math, x: Array) -> Array:
    # Unlike abs, this has a derivative at 0.
    return xp.nonpositive(xp.where(x > 0.0, -x, x))


def _backward(op: Op, slope: Formula, curvature: Formula, bounds: Bounds) -> Op:
    """The op grad · f′(x), given f′ and f″."""
    return Op(
        name=f"{op.name}_backward",
        data=("grad", "x"),
        options=op.options,
        value=lambda xp, grad, **rest: grad * slope(xp, **rest),
        rule=Partials(
            lambda xp, grad, **rest: {"grad": slope(xp, **rest), "x": grad * curvature(xp, **rest)}
        ),
        bounds=bounds,
    )


# sigmoid


def _sigmoid(xp: Math, x: Array) -> Array:
    e = xp.exp(_minus_abs(xp, x))
    return xp.where(x > 0.0, 1.0, e) / (1.0 + e)


def _sigmoid_slope(xp: Math, x: Array) -> Array:
    # σ(1 - σ) would be 0 wherever σ rounds to 1.
    e = xp.exp(_minus_abs(xp, x))
    return e / (1.0 + e * (2.0 + e))


def _times_skew(xp: Math, slope: Array, x: Array) -> Array:
    """slope · (1 - 2σ(x)), without its cancellation near 0."""
    product = slope * xp.tanh(-0.5 * x)
    # Rounding may have doubled a subnormal product, and a large cotangent would make that count.
    return xp.where((xp.abs(product) < xp.smallest_normal) & (product != 0.0), 0.0, product)


_SIGMOID_SLOPE: Op = Op(
    name="sigmoid_slope",
    value=_sigmoid_slope,
    rule=Partials(lambda xp, x: {"x": _times_skew(xp, xp.apply(_SIGMOID_SLOPE, x=x), x)}),
)
SIGMOID = Op(
    name="sigmoid",
    value=_sigmoid,
    rule=Partials(lambda xp, x: {"x": xp.apply(_SIGMOID_SLOPE, x=x)}),
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)


@public(SIGMOID)
def sigmoid(x: Array, /, *, out: Array | None = None) -> Array:
    """1 / (1 + e^-x).

    Its derivative keeps its precision in both tails: at 20 it is 2.06e-9, not 0.

    >>> sigmoid(np.array([-np.inf, -40.0, 0.0]))
    array([0.00000000e+00, 4.24835426e-18, 5.00000000e-01])
    """
    return dispatch(SIGMOID, x=x, out=out)


# softplus


def _softplus(xp: Math, x: Array, beta: Array) -> Array:
    t = beta * _minus_abs(xp, x)
    bend = xp.log1p(lifted_exp(xp, t)) * (1.0 / beta) * tail_factor(xp, t)
    return xp.where(x > 0.0, x, 0.0) + bend


def _softplus_curvature(xp: Math, x: Array, beta: Array) -> Array:
    t = beta * _minus_abs(xp, x)
    e = xp.exp(t)
    return beta * lifted_exp(xp, t) / (1.0 + e * (2.0 + e)) * tail_factor(xp, t)


def _softplus_curvature_slope(xp: Math, x: Array, beta: Array) -> Array:
    return _times_skew(xp, beta * xp.apply(_SOFTPLUS_CURVATURE, x=x, beta=beta), beta * x)


# With a large beta, these are normal numbers long after sigmoid's derivatives are not.
_SOFTPLUS_CURVATURE: Op = Op(
    name="softplus_curvature",
    parameters=("beta",),
    value=_softplus_curvature,
    rule=Partials(lambda xp, x, beta: {"x": _softplus_curvature_slope(xp, x, beta)}),
)
_SOFTPLUS_SLOPE = Op(
    name="softplus_slope",
    parameters=("beta",),
    value=lambda xp, x, beta: _sigmoid(xp, beta * x),
    rule=Partials(lambda xp, x, beta: {"x": xp.apply(_SOFTPLUS_CURVATURE, x=x, beta=beta)}),
)
SOFTPLUS = Op(
    name="softplus",
    options={"beta": positive},
    value=_softplus,
    rule=Partials(lambda xp, x, beta: {"x": xp.apply(_SOFTPLUS_SLOPE, x=x, beta=beta)}),
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)
SOFTPLUS_BACKWARD = _backward(
    SOFTPLUS,
    lambda xp, **operands: xp.apply(_SOFTPLUS_SLOPE, **operands),
    lambda xp, **operands: xp.apply(_SOFTPLUS_CURVATURE, **operands),
    Bounds(value=6, first=10, second=16, half=0.501),
)


@public(SOFTPLUS)
def softplus(x: Array, /, *, beta: float = 1.0, out: Array | None = None) -> Array:
    """log(1 + e^(beta·x)) / beta, for a positive `beta`.

    There is no threshold above which it turns into x. It is 0 at -inf and inf at inf.

    >>> softplus(np.array([-40.0, 0.0, 1000.0]))
    array([4.24835426e-18, 6.93147181e-01, 1.00000000e+03])
    """
    return dispatch(SOFTPLUS, x=x, beta=beta, out=out)


@public(SOFTPLUS_BACKWARD)
def softplus_backward(grad: Array, x: Array, /, *, beta: float = 1.0) -> Array:
    """grad · sigmoid(beta·x): the gradient of `softplus` at its input x.

    >>> softplus_backward(np.array([2.0, 2.0]), np.array([0.0, np.inf]))
    array([1., 2.])
    """
    return dispatch(SOFTPLUS_BACKWARD, grad=grad, x=x, beta=beta)


# selu

# From Klambauer et al. (2017), "Self-normalizing neural networks".
_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_DEPTH = 1.7580993408473768599402175208123  # the scale times their alpha


def _negative_part(xp: Math, x: Array) -> Array:
    return xp.nonpositive(xp.where(x > 0.0, 0.0, x))


def _selu(xp: Math, x: Array) -> Array:
    return xp.where(x > 0.0, _SELU_SCALE * x, _SELU_DEPTH * xp.expm1(_negative_part(xp, x)))


def _selu_derivative(xp: Math, x: Array, above_zero: float) -> Array:
    t = _negative_part(xp, x)
    return xp.where(x > 0.0, above_zero, _SELU_DEPTH * lifted_exp(xp, t) * tail_factor(xp, t))


SELU = Op(
    name="selu",
    value=_selu,
    rule=Partials(lambda xp, x: {"x": _selu_derivative(xp, x, _SELU_SCALE)}),
    bounds=Bounds(value=4, first=6, second=8, half=0.501),
)
SELU_BACKWARD = _backward(
    SELU,
    lambda xp, x: _selu_derivative(xp, x, _SELU_SCALE),
    lambda xp, x: _selu_derivative(xp, x, 0.0),
    Bounds(value=6, first=8, second=10, half=0.501),
)


@public(SELU)
def selu(x: Array, /, *, out: Array | None = None) -> Array:
    """1.0507·x where x > 0, and 1.7581·(e^x - 1) elsewhere.

    At the kink, the derivative is the negative branch's, 1.7581.

    >>> selu(np.array([-np.inf, -1e-20, 1.0]))
    array([-1.75809934e+00, -1.75809934e-20,  1.05070099e+00])
    """
    return dispatch(SELU, x=x, out=out)


@public(SELU_BACKWARD)
def selu_backward(grad: Array, x: Array, /) -> Array:
    """The gradient of `selu` at its input x, times `grad`.

    >>> selu_backward(1.0, np.array([0.0, 3000.0]))
    array([1.75809934, 1.05070099])
    """
    return dispatch(SELU_BACKWARD, grad=grad, x=x)


# leaky_relu


def _leaky_relu(xp: Math, x: Array, negative_slope: Array) -> Array:
    return xp.where(x > 0.0, x, weighted(xp, negative_slope, x))


def _leaky_relu_slope(xp: Math, x: Array, negative_slope: Array) -> Array:
    return xp.where(x > 0.0, 1.0, negative_slope) + nan_or_zero(xp, x)


LEAKY_RELU = Op(
    name="leaky_relu",
    options={"negative_slope": finite},
    value=_leaky_relu,
    rule=Partials(lambda xp, **operands: {"x": _leaky_relu_slope(xp, **operands)}),
    bounds=Bounds(value=1.5, first=1.5, second=1, half=0.501),
)
LEAKY_RELU_BACKWARD = _backward(
    LEAKY_RELU,
    _leaky_relu_slope,
    lambda xp, x, negative_slope: nan_or_zero(xp, x),
    Bounds(value=1.5, first=1.5, second=1, half=0.501),
)


@public(LEAKY_RELU)
def leaky_relu(x: Array, /, *, negative_slope: float = 0.01, out: Array | None = None) -> Array:
    """x where x > 0, and negative_slope·x elsewhere.

    The slope may be any finite number, and is the derivative at 0. With a slope of 0, -inf gives 0.

    >>> leaky_relu(np.array([-2.0, 3.0]), negative_slope=0.25)
    array([-0.5,  3. ])
    """
    return dispatch(LEAKY_RELU, x=x, negative_slope=negative_slope, out=out)


@public(LEAKY_RELU_BACKWARD)
def leaky_relu_backward(grad: Array, x: Array, /, *, negative_slope: float = 0.01) -> Array:
    """The gradient of `leaky_relu` at its input x, times `grad`.

    >>> leaky_relu_backward(1.0, np.array([0.0, 3.0, np.nan]))
    array([0.01, 1.  ,  nan])
    """
    return dispatch(LEAKY_RELU_BACKWARD, grad=grad, x=x, negative_slope=negative_slope)
