"""Each mistake in a formula is refused when it is decorated, with its line and a remedy."""

import math
import re

import numpy as np
import pytest

import arrayops as ao
from arrayops.extend import elementwise, radial_kernel, rowwise

WEIGHTS = np.ones(3)


def branches(xp, x):
    y = x + 1
    if y > 0:
        return y
    return -y


def test_the_error_names_the_line():
    with pytest.raises(TypeError, match="branches: a formula cannot branch") as caught:
        elementwise(branches)
    line = branches.__code__.co_firstlineno + 2
    assert str(caught.value).endswith(f"{__file__}, line {line}: if y > 0:")


MISTAKES = [
    (elementwise, lambda xp, x: max(x, 0), "xp.maximum for max()"),
    (elementwise, lambda xp, x, *, a=1: x if a == 1 else -x, "use xp.where"),
    (elementwise, lambda xp, x: np.exp(x), "compute with xp's functions"),
    (elementwise, lambda xp, x: np.where(x > 0, x, 0), "compute with xp's functions"),
    (elementwise, lambda xp, x, *, a=1: x * math.log(a), "compute with xp's functions"),
    (elementwise, lambda xp, x: x.exp(), "have no .exp"),
    (elementwise, lambda xp, x: xp.erf(x), "no xp.erf; build it from abs, acos"),
    (elementwise, lambda xp, x: xp.sigmoid(x), "call arrayops.sigmoid"),
    (elementwise, lambda xp, x: x[0], "pass the parts as separate arrays"),
    (elementwise, lambda xp, x: WEIGHTS * x, "pass an array as a parameter"),
    (elementwise, lambda xp, x: xp.where(x, 1, 2), "compare them"),
    (elementwise, lambda xp, x: xp.where(x > 0 & x, 1, 2), "write (x > 0) & (x < 1)"),
    (elementwise, lambda xp, x: x / xp.sum(x), "define this op with @rowwise"),
    (elementwise, lambda xp, x: ao.softmax(x), "define this op with @rowwise"),
    (elementwise, lambda xp, x: later(x), "define it before the op"),  # noqa: F821
    (elementwise, lambda xp, x: None, "returns nothing; return one value"),
    (elementwise, lambda xp, x: (x, x), "returns 2 values; return one value"),
    (elementwise, lambda x: x, "must be xp and then one or more arrays"),
    (elementwise, lambda xp, x, *rest: x, "name each array and option"),
    (elementwise, lambda xp, x, y: x, "does not use y"),
    (elementwise, lambda xp, x, *, dtype=1: x, "uses the name dtype; choose another"),
    (elementwise, lambda xp, x, *, mode="fast": x, "give it a number"),
    (elementwise, lambda xp, x, y: ao.softplus(x, beta=y), "softplus: beta is an array"),
    (elementwise, lambda xp, x: ao.softplus(x, beta=-1), "pass a positive, finite number"),
    (elementwise, lambda xp, x, *, a=1: ao.gelu(x, approximate=a), "give it a fixed value"),
    (elementwise, lambda xp, x: ao.tanh(x, dtype="float64"), "takes no dtype inside a formula"),
    (elementwise, lambda xp, x: ao.cdist(x), "call cdist outside it"),
    (rowwise, lambda xp, x: xp.sum(x, axis=0), "leave axis away"),
    (rowwise, lambda xp, x: ao.softmax(xp.sum(x)), "give it the row's entries"),
    (rowwise, lambda xp, x: x / xp.sum(1), "xp.sum is given one value for each row"),
    (rowwise, lambda xp, x, keep: ao.softmax(x, where=keep), "as in mask > 0"),
    (radial_kernel, lambda xp, x, y: x * y, "the scaled squared distance"),
    (radial_kernel, lambda xp, s, *, amplitude=1: s, "uses the name amplitude"),
]


@pytest.mark.parametrize(("decorator", "formula", "remedy"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_has_its_line_and_remedy(decorator, formula, remedy):
    with pytest.raises(TypeError, match=re.escape(remedy)) as caught:
        decorator(formula)
    assert f"line {formula.__code__.co_firstlineno}: " in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derivative": lambda xp, x, y: x}, "return a tuple of 2 values, one for each array"),
        ({"derivative": lambda xp, x: x}, "give it the formula's parameters"),
        ({"derivative": 3}, "3 is no function"),
        ({"domain": (0, 1)}, "pass a dict"),
        ({"domain": {"z": (0, 1)}}, "choose from x, y"),
        ({"domain": {"x": (1, 0)}}, r"pass \(least, most\)"),
        ({"ulps": 0}, "pass a positive number"),
        ({"reference": "exp"}, "pass a function"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        elementwise(**options)(lambda xp, x, y: x * y)


def test_a_value_cannot_leak_into_another_formula():
    leaked = []
    elementwise(lambda xp, x: leaked.append(x) or x)
    with pytest.raises(TypeError, match="belongs to another formula"):
        elementwise(lambda xp, x: x + leaked[0])
