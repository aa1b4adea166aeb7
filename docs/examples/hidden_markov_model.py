"""The posteriors of a hidden Markov model, as the gradient of its log likelihood.

A machine wears from new to worn to broken, and is then replaced. Every other move is impossible,
with a logarithm of -inf, and there the usual logsumexp has a NaN gradient. This needs only NumPy.
"""

import numpy as np

import arrayops as ao

STATES = "new", "worn", "broken"
START = np.array([1.0, 0.0, 0.0])
MOVES = np.array([[0.98, 0.02, 0.0], [0.0, 0.95, 0.05], [0.3, 0.0, 0.7]])
READINGS = np.array([[0.8, 0.2, 0.0], [0.4, 0.5, 0.1], [0.0, 0.3, 0.7]])  # quiet, noisy, alarm


def simulate(length):
    rng = np.random.default_rng(0)
    states = [rng.choice(3, p=START)]
    while len(states) < length:
        states.append(rng.choice(3, p=MOVES[states[-1]]))
    return np.array(states), np.array([rng.choice(3, p=READINGS[state]) for state in states])


def posteriors(readings):
    """The log likelihood, and each state's probability at each time."""
    start, moves, evidence = (ao.xlogy(1.0, p) for p in (START, MOVES, READINGS.T[readings]))
    forward, pullbacks = start + evidence[0], []
    for seen in evidence[1:]:
        predicted, pullback = ao.vjp(ao.logmatmulexp, forward, moves)
        forward = predicted + seen
        pullbacks.append(pullback)
    log_likelihood, pullback = ao.vjp(ao.logsumexp, forward)

    # The gradient in each time's evidence is that time's posterior.
    gradients = [*pullback(1.0)]
    for pullback in reversed(pullbacks):
        gradients += pullback(gradients[-1])
    return log_likelihood, np.array(gradients[::-1])


if __name__ == "__main__":
    states, readings = simulate(2000)
    log_likelihood, probabilities = posteriors(readings)
    print(f"log likelihood {log_likelihood:.3f}")
    print(f"{np.mean(probabilities.argmax(axis=1) == states):.1%} of the hidden states found")
    for name, share in zip(STATES, probabilities.mean(axis=0), strict=True):
        print(f"{name}: {share:.1%} of the time")
