"""A plan is made from shapes and dtypes alone, and runs on bare addresses."""

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS
from arrayops.plugin import ArraySpec, Layout, adapter_for

pytest.importorskip("numba")

from arrayops_fused.cpu._launch import ENGINE

LOSS = {"axis": (-1,), "ignore_index": None, "where": None, "reduced_ndim": 2, "reduction": "mean"}
PAIRS = {"y": None, "feature_ndims": 1, "paired": False, "inverse_length_scale": None}


def planned(op, shapes, options, *direction):
    """A function of NumPy arrays, which was compiled before any array existed."""
    specs = {name: ArraySpec(*spec) for name, spec in shapes.items()}
    program = OPS[op].lower(
        {n: s for n, s in specs.items() if n != "cotangent"}, options, *direction
    )
    plan = ENGINE.compile(program, [Layout.dense(dtype, shape) for shape, dtype in specs.values()])

    def run(numbers, *arrays):
        outputs = [np.ndarray(shape, dtype, strides=steps) for dtype, shape, steps in plan.outputs]
        # The guard bytes show a write past the end of the workspace.
        workspace = np.full(plan.workspace_bytes + 256, 7, np.uint8)
        memory = [*arrays, *outputs, *[workspace] * bool(plan.workspace_bytes)]
        threads = adapter_for(workspace).memory_part
        assert plan.run([x.ctypes.data for x in memory], numbers, threads) is None
        assert (workspace[-256:] == 7).all()
        return outputs

    return run


def test_a_mean_loss_is_one_plan(rng):
    shapes = {"logits": ((30, 9), "float32"), "target": ((30, 1), "int32")}
    run = planned("cross_entropy", shapes, LOSS | {"weight": None, "label_smoothing": 0.0})
    logits, labels = rng.standard_normal((30, 9), np.float32), rng.integers(9, size=30)
    for smoothing in (0.0, 0.25):
        (got,) = run([1 - smoothing, smoothing, 0.5], logits, labels.astype(np.int32))
        assert got == ao.cross_entropy(logits, labels, label_smoothing=smoothing)


def test_a_pairwise_gradient_with_its_copies_and_sums_is_one_plan(rng):
    shapes = {"x": ((300, 3), "float64"), "cotangent": ((300, 300), "float64")}
    run = planned("rbf", shapes, PAIRS | {"length_scale": 1.0, "amplitude": 1.0}, "vjp", ("x",))
    x, grad = rng.standard_normal((300, 3)), rng.standard_normal((300, 300))
    (got,) = run([2.0, 3.0], x, grad)
    np.testing.assert_array_equal(got, ao.vjp(ao.rbf, x, length_scale=2, amplitude=3)[1](grad)[0])


@pytest.mark.parametrize("axis", [(0, 2), (1, 2), (0, 1), None], ids=str)
def test_a_row_of_several_axes_in_any_layout(axis, rng):
    x = rng.standard_normal((5, 12, 7))[:, ::2]
    for x_, keep, b in [(x, x[:, :1] > -1, abs(x[0])), (x.T.copy().T, x > -1, abs(x[..., :1]))]:
        results = []
        for name in ("fused-cpu", "portable"):
            with ao.use(name):
                value, pullback = ao.vjp(ao.logsumexp, x_, axis, b=b, where=keep, wrt=("x", "b"))
                results.append([value, *pullback(np.ones_like(value))])
                assert ao.explain(ao.softmax, x_, axis, where=keep).backend == name
        for fused, portable in zip(*results, strict=True):
            np.testing.assert_allclose(fused, portable, 1e-13, strict=True)
