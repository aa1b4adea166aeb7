"""Times contenders in turns, so that a change in the machine's load reaches all of them."""

import statistics
import time

import numpy as np
import torch

FEWEST_ROUNDS, MOST_ROUNDS, RACE_SECONDS = 3, 9, 1.5
TURN_SECONDS, SLOW_SECONDS = 0.03, 0.15
REST_SECONDS = 0.015  # lets the last contender's idle threads stop spinning


def race(contenders, is_checked=True):
    """Each contender's median seconds for a call. All but "copy" must compute what "ours" does."""
    ours = sample(contenders["ours"]())
    for name in contenders.keys() - {"ours", "copy"} if is_checked else ():
        gap = np.linalg.norm(sample(contenders[name]()) - ours) / np.linalg.norm(ours)
        assert gap < 0.1, f"{name} computes something else: it is off by {gap:.0%}"
    turns, end = {name: [] for name in contenders}, time.perf_counter() + RACE_SECONDS
    for done in range(MOST_ROUNDS):
        if done >= FEWEST_ROUNDS and time.perf_counter() > end:
            break
        for name, call in contenders.items():
            turns[name].append(turn(call))
    return {name: statistics.median(each) for name, each in turns.items()}


def turn(call):
    time.sleep(REST_SECONDS)
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    # The first call may get pages that the system has to fetch, so only a slow one stands alone.
    while (start := time.perf_counter()) < end + (SLOW_SECONDS if len(seconds) < 2 else 0):
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[len(seconds) // 2 :])  # threads are awake by the second half


def sample(x):
    """At most a few million of the entries, in float64."""
    x = x[: 2**21] if x.ndim == 1 else x[: 2**18, : 2**21 // min(len(x), 2**18)] if x.ndim else x
    return np.asarray(x.detach().double() if isinstance(x, torch.Tensor) else x, np.float64)
