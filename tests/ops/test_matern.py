"""Matérn over the whole range of ν, of which the conformance kit takes a few values."""

import numpy as np
import pytest

import arrayops as ao

# Both ends, each side of the whole and half numbers where the series changes form, and a sweep.
SEAMS = [n + gap for n in (0.5, 1, 2, 3.5, 4, 12, 13, 22) for gap in (-1e-4, -1e-13, 0, 1e-9)]
ORDERS = [*SEAMS, *np.geomspace(0.01, 1000, 28)]


def test_it_is_exactly_1_at_equal_points_and_never_more(library, implementation):
    for dtype in ("float32", "float64"):
        x = library.array(np.r_[0, np.geomspace(1e-18, 1, 200)], dtype)
        for nu in ORDERS:
            kernel = library.read(ao.matern(x, x[:1], nu=nu, feature_ndims=0))
            assert kernel[0] == kernel.max() == 1, nu


def test_a_large_order(library, implementation):
    kernel = ao.matern(library.array([[0]]), library.array([[1]]), nu=200)
    assert library.read(kernel).item() == pytest.approx(0.6053932, rel=1e-6)


@pytest.mark.parametrize(
    ("dtype", "count"),
    [("float32", 400), pytest.param("float64", 30, marks=pytest.mark.slow)],
)
def test_every_order_keeps_its_bounds(dtype, count, rng):
    for module in ("mpmath", "ml_dtypes", "torch"):
        pytest.importorskip(module)
    from arrayops.conformance._cases.case import Case
    from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST
    from arrayops.conformance._cases.family import underflow_point
    from arrayops.conformance._checks import accuracy, second_order
    from arrayops.conformance._checks.trial import Trial
    from arrayops.conformance._library import Library
    from arrayops.conformance._reference.formats import FORMATS

    format = FORMATS[dtype]
    for nu in map(float, ORDERS):
        edge, t = max(2 / nu, 1) ** 0.5, rng.uniform(0, underflow_point(format), count)
        near, far = edge * 2 ** rng.uniform(-1, 1, count), np.sqrt(2 * t + t * t / (2 * nu))
        x = format.round(np.r_[near, far, 2 ** rng.uniform(-60, 0, count)])
        options = {"y": np.zeros(1, int), "nu": nu, "feature_ndims": 0, "paired": True}
        case = Case(f"ν = {nu}", format, {"x": x} | options)
        trial = Trial(Library("torch"), OPS_UNDER_TEST["matern"], case)
        with np.errstate(all="ignore"):
            accuracy.each_direction(trial)
            second_order.second_order(trial)


@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-8), ("float32", 1e-3)])
def test_the_derivative_in_the_order_at_any_distance(dtype, bound):
    mp = pytest.importorskip("mpmath")

    def kernel(nu, r):
        z = mp.sqrt(2 * nu) * r
        return 2 ** (1 - nu) / mp.gamma(nu) * z**nu * mp.besselk(nu, z)

    r = np.array([1e-9, 0.01, 0.5, 1.4, 9], dtype)
    for nu in np.array([0.011, 0.5, 1, 1.5, 2, 6.5, 8.5, 12.5, 999], dtype):
        with ao.use("portable"):
            got = ao.jvp(ao.matern, (r, 0 * r), (1.0,), "nu", nu=nu, feature_ndims=0, paired=True)
        with mp.workdps(45):
            at, step = mp.mpf(float(nu)), mp.mpf("1e-12")
            sides = np.array([[kernel(at + h, float(x)) for x in r] for h in (-step, step)])
            slope = ((sides[1] - sides[0]) / (2 * step)).astype(float)
        value = sides[0].astype(float)
        np.testing.assert_allclose(got[0], value, bound / 100)
        assert (
            abs(got[1] - slope) <= bound * (abs(slope) + value * np.minimum(r * r, 1) / 100)
        ).all()


def test_an_array_of_inf_gives_rbf_and_a_wider_result_has_its_own_coefficients(rng):
    x = rng.standard_normal((9, 2), np.float32)
    np.testing.assert_allclose(ao.matern(x, nu=np.array(np.inf, "f4")), ao.rbf(x), 1e-6)
    wide = ao.matern(x.astype(float), nu=1.7)
    np.testing.assert_allclose(ao.matern(x, nu=1.7, dtype="float64"), wide, 1e-12)
