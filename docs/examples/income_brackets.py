"""Regresses income on education, where each income is known only to lie in a bracket.

The likelihood of a bracket is Φ(upper) - Φ(lower). From the usual start, with every parameter 0,
most brackets lie so far in the tail that this difference is 0, and the usual gradient is NaN.

The data are 944 households from the American National Election Studies of 1996, as statsmodels
ships them.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm
from statsmodels.datasets import anes96

import arrayops as ao
from arrayops.extend import elementwise

# The brackets' ends, in thousands of dollars
ENDS = np.r_[-np.inf, 3, 5, 7, 9:16, 17, 20, 22, 25:51:5, 60, 75, 90, 105, np.inf]


def load():
    """A constant and the level of education from 1 to 7, and the ends of each one's bracket."""
    survey = anes96.load_pandas().data
    bracket = survey["income"].to_numpy(int)
    return np.c_[np.ones(len(survey)), survey["educ"]], ENDS[bracket - 1], ENDS[bracket]


@elementwise
def log_probability(xp, mean, log_spread, least, most):
    def standardised(end):
        # An open end does not move with the parameters.
        return xp.where(xp.isinf(end), end, (end - mean) * xp.exp(-log_spread))

    return ao.log_ndtr_diff(standardised(least), standardised(most))


def loss_and_gradient(parameters, features, least, most):
    arrays = features @ parameters[:-1], parameters[-1], least, most
    logs, pullback = ao.vjp(log_probability, *arrays, wrt=("mean", "log_spread"))
    in_mean, in_log_spread = pullback(-1 / len(logs))
    return -logs.mean(), np.r_[in_mean @ features, in_log_spread]


def usual_gradient(parameters, features, least, most):
    """In the coefficients, by the textbook's formula."""
    mean, spread = features @ parameters[:-1], np.exp(parameters[-1])
    lower, upper = (least - mean) / spread, (most - mean) / spread
    with np.errstate(all="ignore"):
        in_mean = (norm.pdf(upper) - norm.pdf(lower)) / (norm.cdf(upper) - norm.cdf(lower))
        return in_mean @ features / (spread * len(mean))


def fit(data):
    return minimize(loss_and_gradient, np.zeros(3), data, jac=True, tol=1e-8).x


if __name__ == "__main__":
    data, start = load(), np.zeros(3)
    print("the usual gradient at the start:", usual_gradient(start, *data))
    print("ours:", loss_and_gradient(start, *data)[1][:2].round(1))
    _, step, log_spread = fit(data)
    print(f"a level of education adds ${step:.1f}k, with a spread of ${np.exp(log_spread):.1f}k")
