"""Each of the CPU's loop nests, at a size that reaches it, against the portable formula."""

import numpy as np
import pytest

import arrayops as ao

pytest.importorskip("numba")

from arrayops_fused.cpu import _launch

SEGMENTED = 2**19 + 1234


def everything(op, *args, wrt, **options):
    value, pullback = ao.vjp(op, *args, wrt=wrt, **options)
    return value, *pullback(np.cos(np.arange(value.size)).reshape(value.shape))


@pytest.fixture
def agrees(monkeypatch, forget_calls):
    """Compares a call and its gradients, and returns the kernels that ran."""
    kernels, choose = [], _launch.choose_kernel
    monkeypatch.setattr(
        _launch, "choose_kernel", lambda *a: kernels.append(choose(*a)) or kernels[-1]
    )

    def compare(op, *args, **options):
        got = everything(op, *args, **options)
        with ao.use("portable"):
            wanted = everything(op, *args, **options)
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-11, 1e-13 * np.max(abs(theirs)))
        return kernels

    return compare


@pytest.mark.parametrize(
    ("shape", "axis", "folds_lanes"),
    [
        ((70, 45), 1, False),
        ((3, 131, 45), 2, False),
        ((131, 7), 1, True),
        ((45, 777), 0, True),
        ((3, 45, 2, 531), 1, True),
        ((17, SEGMENTED), 1, False),
    ],
    ids=str,
)
def test_a_parameters_gradient_is_summed_as_it_is_computed(shape, axis, folds_lanes, agrees, rng):
    x, weight = rng.standard_normal(shape), rng.standard_normal(shape[axis])
    kernels = agrees(ao.layer_norm, x, weight, 0.5, axis=axis, wrt=("x", "weight", "bias"))
    assert [each.folds_lanes for each in kernels if each.folded == (1, 2)] == [folds_lanes]


@pytest.mark.parametrize("shape", [(), (5, 1)], ids=str)
def test_so_is_that_of_a_broadcast_operand(shape, agrees, rng):
    x, y = rng.standard_normal((5, 1111)), rng.standard_normal(shape)
    assert any(each.folded for each in agrees(ao.logaddexp, x, y, wrt=("x1", "x2")))


@pytest.mark.parametrize("features", [3, 40])
def test_many_pairs(features, agrees, rng):
    x, y = rng.standard_normal((2, 1, 301, features)), rng.standard_normal((261, features))
    scale = np.full((3, 1, 1), 4.0)
    kernels = agrees(ao.matern, x, y, length_scale=scale, wrt=("x", "y", "length_scale"))
    assert {each.folds_lanes for each in kernels if each.folded} == {True, False}
    assert any(each.shares_packed for each in kernels) == (features > 32)


@pytest.mark.parametrize("few", [3, 260])
def test_many_points_beside_few(few, agrees, rng):
    x, y = rng.standard_normal((1100, 3)), rng.standard_normal((few, 3))
    assert any(each.folded for each in agrees(ao.cdist, x, y, wrt=("x", "y")))


def test_a_row_in_segments(agrees, rng):
    x, labels = 3 * rng.standard_normal((2, SEGMENTED)), np.array([5, SEGMENTED - 1])
    agrees(ao.log_softmax, x, wrt="x")
    assert sum(each.is_segmented for each in agrees(ao.cross_entropy, x, labels, wrt="logits")) >= 4


def test_segments_give_the_same_bits_in_any_company_and_on_any_threads(rng, monkeypatch):
    x = rng.standard_normal((9, SEGMENTED), np.float32)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = ao.softmax(x[4]).tobytes()
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert ao.softmax(x)[4].tobytes() == alone
    assert ao.softmax(x.T.copy(), 0)[:, 4].tobytes() == alone
