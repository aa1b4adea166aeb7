"""Cross-entropy of a linear layer's logits, which are computed for some tokens at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arrayops._backends.adapter import reshape
from arrayops._backends.execution import Product
from arrayops._base.shapes import along
from arrayops._base.sizes import is_unknown, shape_of
from arrayops._base.typing import Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import LinearLoss, public
from arrayops._formula import Products, added
from arrayops._ops.losses.cross_entropy import CROSS_ENTROPY, Reduction
from arrayops._runtime.dispatch import dispatch
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call, summed_to, transposed, widened

_PIECE = 2**20  # elements of the weight that are widened at a time


class _Layer:
    """A tile's arrays as matrices, with the tokens on one axis. Any axes before it are a vmap's."""

    def __init__(
        self,
        tile: Tile,
        options: Any,
        token_ndim: int,
        bias_number: tuple[float | None] = (None,),
        **arrays: Array,
    ) -> None:
        # Axes of unknown size cannot be parted again once they are joined, so they stay apart.
        self.has_known_sizes = not any(map(is_unknown, arrays["hidden"].shape[:-1]))
        token_ndim = token_ndim if self.has_known_sizes else min(token_ndim, 1)
        self.tile, self.xp, self._token_ndim = tile, tile.adapter.core_xp, token_ndim
        self._options = {"axis": (-1,), "where": None, "weight": None, **dict(options)}
        self._options |= {"reduction": "none", "reduced_ndim": 2}
        matrices = {name: self.as_matrix(x, name) for name, x in arrays.items()}
        self.hidden, self.weight, self._target = (
            matrices[n] for n in ("hidden", "weight", "target")
        )
        given = [*arrays.values()]
        self._is_eager = not (tile.adapter.is_traced(given) or tile.adapter.is_recording(given))
        self.bias: Any = matrices.get("bias", bias_number[0])

    def as_matrix(self, x: Array, name: str) -> Array:
        """(tokens, d) for `hidden`, (classes, d) for `weight`, (1, classes) for `bias`."""
        split = x.ndim - 2 - self._token_ndim
        own = shape_of(x)
        batch, rows = own[:split], math.prod(own[split:-1])
        shape = (1, rows) if name == "bias" else (rows, own[-1])
        x = reshape(self.tile.adapter, x, (*batch, *shape))
        return x if name in ("weight", "target") else widened(self.tile, x)

    def pieces(self, x: Array, axis: int) -> Iterator[Array]:
        """x in ranges of classes, widened. So no wide copy of a 16-bit weight is ever whole."""
        count, features = self.weight.shape[-2:]
        step = max(_PIECE // max(features, 1), 1) if self._is_eager else None
        if step is None or count <= step:
            yield widened(self.tile, x)
            return
        for start in range(0, count, step):
            yield widened(self.tile, x[along(axis, start, min(start + step, count))])

    def logits(self, hidden: Array, weight: Array) -> Array:
        parts = [self.xp.matmul(hidden, transposed(self.tile, w)) for w in self.pieces(weight, -2)]
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=-1)

    def loss(self) -> Call:
        logits = self.logits(self.hidden, self.weight)
        logits = logits if self.bias is None else logits + self.bias
        return Call(
            self.tile, CROSS_ENTROPY, {"logits": logits, "target": self._target}, self._options
        )

    def counted(self) -> Array:
        """`hidden`, with 0 for an ignored token, whose NaN must not reach the weight's gradient."""
        if (ignored := self._options["ignore_index"]) is None:
            return self.hidden
        return self.xp.where(self._target == ignored, self.xp.zeros_like(self.hidden), self.hidden)


def _vjp(tile: Tile, grad: Array | None, wrt: Sequence[str], **operands: Any) -> dict[str, Any]:
    """The gradients. With no cotangent, they are those of the sum, and the value comes too."""
    layer, found = _Layer(tile, **operands), dict[str, Any]()
    loss, xp = layer.loss(), layer.xp
    if grad is None:
        found["value"] = loss.value(is_differentiated=True)
        grad = xp.ones_like(found["value"])
    else:
        grad = layer.as_matrix(grad, "cotangent")[..., 0]
        grad = xp.broadcast_to(grad, loss.shape)
    in_logits = loss.vjp(grad, ("logits",))["logits"]
    del loss  # and its logits
    if "hidden" in wrt:
        parts = map(xp.matmul, layer.pieces(in_logits, -1), layer.pieces(layer.weight, -2))
        found["hidden"] = added(parts)
    if "weight" in wrt:
        product = Product(transposed(tile, in_logits), layer.counted())
        if not layer.has_known_sizes:
            left, right = (xp.reshape(x, (-1, x.shape[-1])) for x in (in_logits, product.right))
            product = Product(transposed(tile, left), right)
        counts = [math.prod(x.shape[:-2]) for x in (layer.weight, product.left)]
        is_shared = counts[0] != counts[1]
        found["weight"] = (
            summed_to(tile, xp.matmul(*product), layer.weight.shape) if is_shared else product
        )
    if "bias" in wrt:
        found["bias"] = summed_to(tile, in_logits, layer.bias.shape)
    return found


def _jvp(tile: Tile, tangents: Mapping[str, Array], **operands: Any) -> Array:
    layer = _Layer(tile, **operands)
    moving, loss = {name: layer.as_matrix(v, name) for name, v in tangents.items()}, layer.loss()
    terms = [moving["bias"]] if "bias" in moving else []
    terms += [layer.logits(moving["hidden"], layer.weight)] if "hidden" in moving else []
    terms += [layer.logits(layer.hidden, moving["weight"])] if "weight" in moving else []
    return loss.jvp(
        {"logits": layer.xp.broadcast_to(added(terms), (*loss.shape, shape_of(layer.weight)[-2]))}
    )


LINEAR_CROSS_ENTROPY = LinearLoss(
    name="linear_cross_entropy",
    options=CROSS_ENTROPY.options,
    value=lambda tile, **operands: _Layer(tile, **operands).loss().value(),
    rule=Products(_vjp, _jvp),
    bounds=CROSS_ENTROPY.bounds,
)


@public(LINEAR_CROSS_ENTROPY)
def linear_cross_entropy(
    hidden: Data[ArrayT],
    weight: ArrayLike,
    target: ArrayLike,
    /,
    *,
    bias: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    dtype: DType = None,
) -> ArrayT:
    """Compute `cross_entropy(hidden @ weight.mT + bias, target)` without storing all the logits.

    The logits come from the library's matrix product in the working dtype, so they are never
    rounded to 16 bits. If autodiff records a mean or a sum, the call computes its gradients too.

    Parameters
    ----------
    hidden : array_like
        The tokens' features, of shape (..., features).
    weight : array_like
        The linear layer's matrix, of shape (classes, features).
    target : array_like
        Integer labels, of shape (...).
    bias : array_like, optional
        One number for each class.
    ignore_index : int, optional
        A label whose tokens are ignored.
    label_smoothing : float, default 0.0
        The share of the target, from 0 to 1, to spread evenly over the classes.
    reduction : {"mean", "sum", "none"}, default "mean"
        How to combine the tokens. The mean is over those that are not ignored.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The mean or sum, or with "none" the loss of each token.

    Examples
    --------
    >>> linear_cross_entropy(np.array([[5.0, 0.0]]), 10 * np.eye(2), [0], reduction="none")
    array([1.92874985e-22])
    """
    return dispatch(
        LINEAR_CROSS_ENTROPY,
        hidden=hidden,
        weight=weight,
        target=target,
        bias=bias,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
        dtype=dtype,
    )
