"""Users' ops are redefined, sent to other processes, and compiled."""

import pickle

import numpy as np
import pytest

import arrayops as ao
from arrayops.extend import elementwise, radial_kernel, rowwise


def scaled(factor):
    @elementwise
    def op(xp, x, *, shift=0.0):
        return factor * xp.sinh(x) + shift

    return op


def family(factor):
    """One op of each kind. The last two call the first."""
    inner = scaled(factor)
    row = rowwise(lambda xp, x: xp.sum(inner(ao.softmax(x))))
    return inner, row, radial_kernel(lambda xp, s, *, rate=1.0: inner(xp.exp(-rate * s)))


def calls(factor):
    inner, row, kernel = family(factor)

    def every_op(x):
        product = ao.kernel_matmul(x, None, x[:, 0], kernel=kernel, rate=0.5)
        pulled = ao.vjp(row, x)[1](product)[0]
        return (inner(x, shift=2.0) * pulled).sum() + (row(x) * kernel(x).sum(0)).sum()

    return every_op


X = np.array([[0.5, -1.0, 2.0], [0.25, 0.0, 1.0]], np.float32)


def test_a_redefined_op_runs_its_new_formula_and_the_old_one_keeps_its_own(implementation):
    ops = [scaled(factor) for factor in (1, 2, 1, -0.0)]
    got = [op(X) for op in ops + ops]
    np.testing.assert_allclose(got, np.multiply.outer([1, 2, 1, 0] * 2, np.sinh(X)), rtol=1e-6)


def test_an_op_keeps_the_numbers_that_it_closed_over(implementation):
    factors = [2.0]
    op = elementwise(lambda xp, x: factors[0] * x)
    factors[0] = 3.0
    assert [op(np.ones(1, dtype)).item() for dtype in ("float32", "float64")] == [2, 2]


def test_a_new_process_with_a_new_formula_finds_no_stale_kernel(python, tmp_path):
    pytest.importorskip("numba")
    program = """
        import numpy as np, arrayops as ao, arrayops.extend
        @arrayops.extend.elementwise
        def op(xp, x):
            return {} * x
        print(op(np.ones(2))[0], ao.explain(op, np.ones(2)).backend)
    """
    printed = [python(program.format(factor), NUMBA_CACHE_DIR=tmp_path) for factor in (2, 3)]
    assert printed == ["2.0 fused-cpu", "3.0 fused-cpu"]


def test_an_op_is_pickled_by_value(python, tmp_path):
    ops = family(3)
    (tmp_path / "ops").write_bytes(pickle.dumps([ops, X]))
    program = f"""
        import pickle
        ops, x = pickle.load(open({str(tmp_path / "ops")!r}, "rb"))
        print(*[op(x).sum() for op in ops])
    """
    got = np.array(python(program, ARRAYOPS_DISABLE="fused-cpu").split(), float)
    np.testing.assert_allclose(got, [op(X).sum() for op in ops], rtol=1e-6)


def test_dask_workers_in_other_processes_run_them():
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    every_op, kernel = calls(5), family(5)[2]
    options = {"n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        with ao.use("portable"):
            x = da.from_array(X, (1, 2))
            lazy = [every_op(x), ao.kernel_logsumexp(x, kernel=kernel)]
        got = da.compute(*lazy)
    assert got[0] == pytest.approx(every_op(X), rel=1e-5)
    np.testing.assert_allclose(got[1], np.log(kernel(X).sum(1)), rtol=1e-5)


def test_torch_compiles_and_maps_them():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    holder = [calls(1)]
    compiled = torch.compile(lambda x: holder[0](x), fullgraph=True, backend="aot_eager")
    for factor in (1, 2):
        holder[0] = calls(factor)
        got, wanted = compiled(x.detach()), holder[0](x.detach())
        torch.testing.assert_close(got, wanted)
    row = family(2)[1]
    (got,) = torch.autograd.grad(
        torch.compile(row, fullgraph=True, backend="aot_eager")(x).sum(), x
    )
    torch.testing.assert_close(got, torch.func.vmap(torch.func.grad(row))(x))


def test_jax_compiles_and_maps_them():
    jax = pytest.importorskip("jax")
    torch = pytest.importorskip("torch")
    every_op, x = calls(2), torch.tensor(X, requires_grad=True)
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(every_op)))(X[None])
    (wanted := every_op(x)).backward()
    assert value[0] == pytest.approx(wanted.item(), rel=1e-5)
    np.testing.assert_allclose(gradient[0], x.grad, rtol=1e-4)


def test_names_stay_text(implementation):
    def formula(xp, é, op, *, name=1.0, nu=float("inf"), formula=2.0):
        return xp.minimum(é * op, nu) * name * formula

    formula.__name__ = 'a.b"; }\n*/ <script>'
    op = pickle.loads(pickle.dumps(elementwise(formula)))
    assert ao.vjp(op, np.ones(1), np.full(1, 3.0), name=5.0, wrt="op")[1](1.0) == (10,)
    assert formula.__name__ in repr(ao.explain(op, X, X))
