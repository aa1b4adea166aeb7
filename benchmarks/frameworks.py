"""Times our ops beside TensorFlow's and MLX's own, on 1024×1024 float32 entries.

A ratio is the library's time over ours. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
from functools import partial
from itertools import chain

import mlx.core as mx
import mlx.nn
import numpy as np
import tensorflow as tf
from tables import header, judge, print_verdicts, ratio, row
from timing import race

import arrayops as ao

X, GRAD = 3 * np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
LABELS = np.arange(1024)[::-1].astype(np.int32)


def tf_layer_norm(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-5)


def contenders(labels):
    """For each op: ours, TensorFlow's and MLX's."""
    nn = mlx.nn
    return {
        "softplus": (ao.softplus, tf.nn.softplus, nn.softplus),
        "selu": (ao.selu, tf.nn.selu, nn.selu),
        "sigmoid": (ao.sigmoid, tf.sigmoid, mx.sigmoid),
        "gelu": (ao.gelu, tf.nn.gelu, nn.gelu),
        "mish": (ao.mish, lambda x: x * tf.tanh(tf.nn.softplus(x)), nn.mish),
        "softmax": (ao.softmax, tf.nn.softmax, partial(mx.softmax, axis=-1)),
        "log_softmax": (ao.log_softmax, tf.nn.log_softmax, nn.log_softmax),
        "logsumexp": [
            partial(each, axis=-1) for each in (ao.logsumexp, tf.reduce_logsumexp, mx.logsumexp)
        ],
        "layer_norm": (
            *(ao.layer_norm, tf_layer_norm),
            lambda x: mx.fast.layer_norm(x, None, None, 1e-5),
        ),
        "cross_entropy": (
            lambda x: ao.cross_entropy(x, labels, reduction="none"),
            lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
            lambda x: nn.losses.cross_entropy(x, labels),
        ),
    }


def cotangent(name):
    return GRAD[0] if name in ("logsumexp", "cross_entropy") else GRAD


def on_tensorflow(op, name, compiler, has_backward):
    x, grad = tf.constant(X), tf.constant(cotangent(name))

    def both_ways(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = op(x)
        return y, tape.gradient(y, x, grad)

    function = compiler(both_ways if has_backward else lambda x: [op(x)])
    return lambda: function(x)[-1]


def on_mlx(op, name, compiler, has_backward):
    x, grad = mx.array(X), mx.array(cotangent(name))
    function = compiler(lambda x: [*chain(*mx.vjp(op, [x], [grad]))] if has_backward else [op(x)])

    def call():
        mx.eval(results := function(x))
        return results[-1]

    return call


def table(title, timed, peer_index, labels, compilers):
    """Prints forward / forward and backward for each compiler. Returns the first one's mean."""
    header(title, *compilers)
    ratios = {mode: [] for mode in compilers}
    for name, ops in contenders(labels).items():
        for mode, compiler in compilers.items():
            for has_backward in (False, True):
                both = {"ours": ops[0], "peer": ops[peer_index]}
                calls = {who: timed(op, name, compiler, has_backward) for who, op in both.items()}
                ratios[mode].append(ratio(race(calls)))
        row(f"`{name}`", *["{:.2f} / {:.2f}".format(*each[-2:]) for each in ratios.values()])
    means = [statistics.geometric_mean(each) for each in ratios.values()]
    row("geometric mean", *[f"{mean:.2f}" for mean in means])
    return means[0]


def tensorflow():
    compilers = {
        "eager": lambda function: function,
        "`tf.function`": partial(tf.function, autograph=False),
        "`jit_compile=True`": partial(tf.function, autograph=False, jit_compile=True),
    }
    mean = table("TensorFlow", on_tensorflow, 1, tf.constant(LABELS), compilers)
    judge("Eager TensorFlow, geometric mean", mean, 1)


def mlx_on_the_cpu():
    compilers = {"eager": lambda function: function, "`mx.compile`": mx.compile}
    table("MLX on the CPU", on_mlx, 2, mx.array(LABELS), compilers)


if __name__ == "__main__":
    parts = {"tensorflow": tensorflow, "mlx": mlx_on_the_cpu}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    for part in parser.parse_args().part or parts:
        parts[part]()
    sys.exit(print_verdicts())
