"""Each program in docs/examples, against a result that owes nothing to arrayops."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def example(name, run_name=None):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name)


def test_digits_train_as_well_in_bfloat16(implementation):
    digits = example("digits_bfloat16")
    full, _ = digits["train"](np.float32)
    half, backends = digits["train"](digits["bfloat16"])
    assert full > 0.95
    assert abs(half - full) <= 0.01
    assert backends == {implementation}


def test_left_to_right_finds_the_stages_where_the_usual_gradient_is_nan():
    model = example("left_to_right")
    _, readings, guess = model["simulate"]()
    readings, moves = readings[:, :3], model["MOVES"]

    def chances(step):
        return np.asarray(model["improve"](guess, readings, step)[1])

    # The forward-backward algorithm, on probabilities that are scaled at each time.
    evidence = norm.pdf(readings[..., None], guess, model["NOISE"])
    forward, backward = [np.eye(len(moves))[0] * evidence[0]], [np.ones_like(evidence[0])]
    for seen, later in zip(evidence[1:], evidence[:0:-1], strict=True):
        for states, new in [
            (forward, forward[-1] @ moves * seen),
            (backward, (backward[-1] * later) @ moves.T),
        ]:
            states.append(new / new.sum(-1, keepdims=True))
    wanted = np.array(forward) * backward[::-1]
    wanted /= wanted.sum(-1, keepdims=True)

    np.testing.assert_allclose(chances(model["our_step"]), wanted, atol=2e-3)
    assert np.isnan(chances(model["usual_step"])).any()


def test_the_terrains_process_is_scikit_learns_and_no_other_order_is_likelier():
    terrain = example("terrain")
    cells, heights = terrain["load"]()
    known = np.flatnonzero((cells < 40).all(axis=1))[::11]
    x, y = cells[known], heights.ravel()[known] - heights[:40, :40].mean()
    values = terrain["learn"](x, y)

    def peer(nu):
        _, *scales, amplitude, noise = values
        kernel = amplitude**2 * kernels.Matern(scales, nu=nu) + kernels.WhiteKernel(noise**2)
        return GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(
            x.astype(float), y.astype(float)
        )

    value = terrain["likelihood"](x.astype(float), y.astype(float), values)[0]
    fitted = peer(values[0])
    assert value == pytest.approx(fitted.log_marginal_likelihood_value_)
    for factor in (0.8, 1.25):
        assert peer(factor * values[0]).log_marginal_likelihood_value_ < value
    mean = terrain["predict"](x, y, values, x + 1, 1e-5)
    np.testing.assert_allclose(mean, fitted.predict(x + 1), atol=0.05)  # metres


def test_the_terrain_is_plotted(monkeypatch):
    saved, main = {}, example("terrain")["main"]
    monkeypatch.setattr(Figure, "savefig", lambda figure, name, dpi: saved.update({name: figure}))
    monkeypatch.setitem(main.__globals__, "PATCH", 100)
    main(800)
    true, fit = (line.get_ydata() for line in saved["terrain.png"].axes[1].lines)
    assert np.std(fit - true) < 0.5 * np.std(true)


@cache
def mauna_loa_in_float64():
    ours = example("mauna_loa")
    years, ppm = (each.astype(float) for each in ours["load"]()[:2])
    seasons = 9 * kernels.ExpSineSquared(periodicity_bounds="fixed")
    kernel = 1 * kernels.Matern(nu=1.5) + seasons + kernels.WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, alpha=0).fit(years[:, None], ppm)
    parameters = np.exp(peer.kernel_.theta * [0.5, 1, 0.5, 1, 0.5])
    return parameters, *peer.predict(ours["GRID"][:, None].astype(float), return_std=True)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_mauna_loa_in_float32_is_scikit_learns_fit_in_float64(library):
    found = example("mauna_loa")["run"](library)
    (parameters, mean, deviation), wanted = found, mauna_loa_in_float64()
    assert {each.dtype.name for each in found} == {"float32"}
    np.testing.assert_allclose(parameters, wanted[0], rtol=0.01)
    np.testing.assert_allclose(mean, wanted[1], rtol=0, atol=0.002)  # ppm; the noise is 0.2
    np.testing.assert_allclose(deviation, wanted[2], rtol=0.002)


def test_mauna_loa_plots_a_fit_that_follows_the_measurements(monkeypatch):
    saved = {}
    monkeypatch.setattr(Figure, "savefig", lambda figure, name: saved.update({name: figure}))
    monkeypatch.setattr("sys.argv", ["mauna_loa.py", "numpy"])
    example("mauna_loa", "__main__")
    fit, measured = saved["mauna_loa.png"].axes[0].lines
    years, ppm = measured.get_data()
    assert 310 < ppm.min() < ppm.max() < 380
    assert np.median(abs(np.interp(years, *fit.get_data()) - ppm)) < 0.3  # the noise is 0.2 ppm


def forward_backward(start, moves, evidence):
    """Rabiner's scaled recursions, in probabilities."""
    forward, scales, backward = [], [], [np.ones(len(start))]
    for seen in evidence:
        joint = (forward[-1] @ moves if forward else start) * seen
        scales.append(joint.sum())
        forward.append(joint / scales[-1])
    for seen, scale in zip(evidence[:0:-1], scales[:0:-1], strict=True):
        backward.append(moves @ (seen * backward[-1]) / scale)
    return np.log(scales).sum(), np.array(forward) * backward[::-1]


def test_the_gradient_of_a_hidden_markov_model_is_forward_backward(implementation):
    model = example("hidden_markov_model")
    _, readings = model["simulate"](1500)
    log_likelihood, posteriors = model["posteriors"](readings)
    wanted = forward_backward(model["START"], model["MOVES"], model["READINGS"].T[readings])
    assert np.exp(wanted[0]) == 0, "the likelihood itself must underflow"
    assert (wanted[1] == 0).any(), "some states must be impossible"
    assert log_likelihood == pytest.approx(wanted[0], rel=1e-13)
    np.testing.assert_allclose(posteriors, wanted[1], rtol=1e-10, atol=0)


def plan_by_scaling(cost, epsilon, steps):
    """Sinkhorn's own iteration, in a float whose range holds the kernel."""
    plan = np.exp(-cost.astype(np.longdouble) / epsilon)
    assert (plan.astype(float) == 0).any(), "some of the kernel must underflow in float64"
    for _ in range(steps):
        plan /= plan.sum(axis=1, keepdims=True) * len(cost)
        plan /= plan.sum(axis=0) * len(cost)
    return plan.astype(float)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sinkhorn_in_log_space_finds_the_plan(dtype):
    sinkhorn = example("sinkhorn")
    x, y = sinkhorn["clouds"](60, dtype)
    costs = np.square(x[:, None] - y).sum(axis=-1)
    (cost, astray), plan = (
        sinkhorn["transport"](x, y, {0.001: 500}),
        plan_by_scaling(costs, 1e-3, 500),
    )
    assert cost.dtype == dtype
    assert astray == pytest.approx(abs(plan.sum(axis=1) - 1 / 60).sum(), abs=1e-3)
    assert cost == pytest.approx((plan * costs).sum(), rel=1e-4)


def test_the_income_model_is_the_usual_formulas_fit_from_a_start_where_that_is_nan():
    model = example("income_brackets")
    features, least, most = data = model["load"]()
    assert len(model["ENDS"]) == 25
    assert np.isnan(model["usual_gradient"](np.zeros(3), *data)).all()

    def usual_loss(parameters):
        below = norm(features @ parameters[:-1], np.exp(parameters[-1])).cdf
        return -np.log(below(most) - below(least)).mean()

    wanted = minimize(usual_loss, [20, 5, 3.5], method="Nelder-Mead", tol=1e-9).x
    np.testing.assert_allclose(model["fit"](data), wanted, rtol=1e-4)
    near = wanted + 0.1
    ours = model["loss_and_gradient"](near, *data)[1][:2]
    np.testing.assert_allclose(model["usual_gradient"](near, *data), ours)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("hidden_markov_model", "of the hidden states found"),
        ("sinkhorn", "cost 0.4"),
        ("income_brackets", "[nan nan]"),
    ],
)
def test_it_runs_as_a_program(name, line, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, "300"])
    example(name, "__main__")
    assert line in capsys.readouterr().out
