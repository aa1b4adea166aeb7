"""A call of every op, whose arguments have sizes that a test chooses."""

import arrayops as ao
from arrayops._definition import OPS
from arrayops.extend import rowwise

_SPREAD = rowwise(lambda xp, x, w: xp.sum(ao.softmax(x) * (w * x - xp.mean(x)) ** 2))
_OF_POSITIVES = ("logit", "softplus_inverse", "safe_sqrt", "log_bessel_i")

# Each is a function and the axes of its arguments. An argument is named by its axes, and one that
# ends in "?" is a mask, in "#" labels, and in "+" numbers between 0 and 1.
CALLS = {
    **{
        name: (getattr(ao, name), "nd+" if name in _OF_POSITIVES else "nd")
        for name, op in OPS.items()
        if op.data == ("x",) and name != "log1mexp"
    },
    **{
        name: (getattr(ao, name), "nd", "nd+")
        for name, op in OPS.items()
        if len(op.data) == 2 and not op.is_pairwise and name != "logsubexp"
    },
    "log1mexp": (lambda x: ao.log1mexp(-x), "nd+"),
    "logsubexp": (lambda x, y: ao.logsubexp(x, -y), "nd+", "d+"),
    "log_ndtr_diff": (lambda x, y: ao.log_ndtr_diff(x, x + 2 * y), "nd", "d+"),
    "log_beta": (ao.log_beta, "nd+", "d+"),
    "sigmoid_focal_loss": (lambda x, y: ao.sigmoid_focal_loss(x, y, alpha=0.25), "nd", "jd+"),
    "a user's row op": (_SPREAD, "nd", "jk+"),
    "broadcast": (ao.logaddexp, "nk", "jd"),
    "masked": (lambda x, keep: ao.softmax(x, 0, where=keep), "nd", "nk?"),
    "weighted": (lambda x, b: ao.logsumexp(x, 1, b=b, keepdims=True), "nk", "d+"),
    "mean of columns": (lambda x, keep: ao.logmeanexp(x, 0, where=keep), "nd", "jd?"),
    "reversed scan": (lambda x: ao.logcumsumexp(x, 0, reverse=True), "nd"),
    "affine": (ao.layer_norm, "nd", "d", "d"),
    "entropy_with_logits": (ao.entropy_with_logits, "nd"),
    "cross_entropy": (ao.cross_entropy, "nd", "n#"),
    "smoothed": (
        lambda x, labels, weight: ao.cross_entropy(
            x, labels, weight=weight, ignore_index=1, label_smoothing=0.1
        ),
        *("nd", "n#", "d+"),
    ),
    "columns": (lambda x, y: ao.cross_entropy(x, y, axis=0, reduction="none"), "dn", "n#"),
    "probabilities": (ao.cross_entropy, "nd", "nd+"),
    "binary_cross_entropy_with_logits": (
        lambda x, y, w: ao.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        *("nd", "jd+", "k+"),
    ),
    "cdist": (ao.cdist, "nd", "md"),
    "rbf": (lambda x, y, a: ao.rbf(x, y, amplitude=a), "nd", "md", "jm"),
    "matern": (lambda x, scale: ao.matern(x, nu=0.7, length_scale=scale), "nd", "k+"),
    "scalar points": (lambda x, y: ao.rbf(x, y, feature_ndims=0), "n", "m"),
    "paired": (lambda x, y: ao.cdist(x, y, paired=True), "nd", "jd"),
    "cosine": (lambda x, y: ao.cdist(x, y, "cosine"), "nd", "md"),
    "kernel_matmul": (ao.kernel_matmul, "nd", "md", "m"),
    "kernel times columns": (lambda x, v: ao.kernel_matmul(x, None, v, kernel=ao.rbf), "nd", "nm"),
    "kernel_logsumexp": (ao.kernel_logsumexp, "nd", "md", "m"),
    "linear_cross_entropy": (ao.linear_cross_entropy, "nm", "dm", "n#"),
    "logmatmulexp": (ao.logmatmulexp, "nd", "dm"),
    "batched product": (ao.logmatmulexp, "d", "ndm"),
    "pullback": (lambda x, y, g: ao.vjp(ao.logaddexp, x, y)[1](g)[0], "jk", "nd", "nd"),
    "pullback of pairs": (lambda x, g: ao.vjp(ao.rbf, x)[1](g)[0], "nd", "nn"),
    "pullback of a mean": (lambda x, y: ao.vjp(ao.cross_entropy, x, y)[1](1.0)[0], "nd", "n#"),
    "tangent": (lambda x, v: ao.jvp(ao.softmax, (x,), (v,))[1], "nd", "nd"),
}


def arguments(name, rng, n, d, m, j=None, k=None):
    """Random arguments for a call. The axes j and k broadcast, so they are n and d, or else 1."""
    sizes = {"n": n, "d": d, "m": m, "j": j or n, "k": k or d}

    def draw(axes):
        shape = [sizes[axis] for axis in axes.rstrip("?#+")]
        if axes.endswith("?"):
            return rng.random(shape) < 0.7
        if axes.endswith("#"):
            return rng.integers(0, max(d, 1), shape)
        values = rng.uniform(0.1, 0.9, shape) if axes.endswith("+") else rng.normal(size=shape)
        return values.astype("float32")

    return [draw(axes) for axes in CALLS[name][1:]]
