"""JAX's transforms, precision settings and sharding. The conformance kit checks the numbers."""

from functools import partial

import numpy as np
import pytest

import arrayops as ao

jax = pytest.importorskip("jax")
jnp = jax.numpy

LABELS = np.array([2, 0, -1, 1])
# One of each family, as a function of a (4, 3) matrix and a (3,) vector.
CALLS = {
    "gelu": lambda x, w: ao.gelu(x),
    "xlogy": lambda x, w: ao.xlogy(x, w),
    "logsumexp": lambda x, w: ao.logsumexp(x, -1, b=w, return_sign=True)[0],
    "logcumsumexp": lambda x, w: ao.logcumsumexp(x, 0),
    "layer_norm": lambda x, w: ao.layer_norm(x, w, eps=0.1),
    "cross_entropy": lambda x, w: ao.cross_entropy(
        x, LABELS.tolist(), weight=w, ignore_index=-1, label_smoothing=0.1
    ),
    "matern": lambda x, w: ao.matern(x, nu=1.7, length_scale=w),
}
close = partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5)


@pytest.fixture
def operands(rng):
    return rng.standard_normal((2, 4, 3)), rng.uniform(0.5, 2, 3)


def slope(function, args, directions, step=1e-5):
    """By central differences, in float64 on NumPy."""
    with ao.use("portable"):
        up, down = (
            function(*(x + h * v for x, v in zip(args, directions, strict=True)))
            for h in (step, -step)
        )
    return (up - down) / (2 * step)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_grad_of_vmap_under_jit(call, operands, rng):
    batch, w = operands
    directions = [rng.standard_normal(each.shape) for each in operands]
    mapped = jax.vmap(call, (1, None))
    loss = jax.jit(
        jax.value_and_grad(lambda x, w: (mapped(x.swapaxes(0, 1), w) ** 2).sum(), (0, 1))
    )

    def plain(batch, w):
        return sum((call(x, w) ** 2).sum() for x in batch)

    value, gradients = loss(batch, w)
    with ao.use("portable"):
        close(value, plain(batch, w))
    along = sum(np.vdot(g, v) for g, v in zip(gradients, directions, strict=True))
    close(along, slope(plain, operands, directions))


@pytest.mark.parametrize("name", ["logsumexp", "cross_entropy", "matern"])
def test_hessian_in_a_parameter(name, operands):
    (x, _), w = operands
    direction = np.array([1.0, -0.5, 0.3])
    hessian = jax.jit(jax.hessian(lambda w: CALLS[name](jnp.asarray(x), w).sum()))(w)

    def first(w):
        return slope(lambda w: CALLS[name](x, w).sum(), [w], [direction], 1e-4)

    close(direction @ hessian @ direction, slope(first, [w], [direction], 1e-4), rtol=1e-3)


def test_a_tie_far_from_0(implementation):
    x = jnp.array([1e8, 1e8])
    assert jax.grad(ao.logsumexp)(x).tolist() == [0.5, 0.5]
    for outer in (jax.jacfwd, jax.jacrev):
        for inner in (jax.jacfwd, jax.jacrev):
            assert outer(inner(ao.logsumexp))(x).tolist() == [[0.25, -0.25], [-0.25, 0.25]]


def test_python_and_numpy_arguments_of_a_transform():
    assert jax.grad(ao.sigmoid)(20.0) == pytest.approx(2.0611537e-9, rel=1e-6, abs=0)
    assert jax.grad(jax.grad(ao.softplus))(np.float32(0)) == 0.25


def test_an_hmm_in_a_scan_has_finite_derivatives(rng):
    transitions = np.where(np.triu(np.ones((3, 3))) > 0, rng.standard_normal((3, 3)), -np.inf)
    start, emissions = jnp.array([0, -np.inf, -np.inf]), rng.standard_normal((6, 3), np.float32)

    def likelihood(transitions):
        def step(belief, emission):
            return ao.logmatmulexp(belief, transitions) + emission, None

        return ao.logsumexp(jax.lax.scan(step, start, emissions)[0])

    counts, hessian = jax.jit(lambda t: (jax.grad(likelihood)(t), jax.hessian(likelihood)(t)))(
        transitions
    )
    assert counts.sum() == pytest.approx(6, rel=1e-5)
    # The number of transitions is fixed, so it has no covariance with any count.
    close(hessian.sum((0, 1)), 0)
    assert hessian[0, 0, 0, 0] > 0.01


@pytest.mark.parametrize("wrap", [jax.checkpoint, jax.jit], ids=["checkpoint", "jit"])
def test_the_curvature_at_equal_points_survives_a_scan(wrap):
    def total(x):
        kernel = wrap(lambda x: ao.matern(x, jnp.zeros(1), nu=1.5, paired=True))
        return jax.lax.scan(lambda total, _: (total + kernel(x), None), 0.0, length=2)[0]

    assert jax.jacrev(jax.grad(total))(jnp.zeros(1)).item() == pytest.approx(-6)


@pytest.mark.parametrize(("x64", "default"), [(False, "float32"), (True, "float64")])
def test_dtypes_with_and_without_x64(x64, default):
    from arrayops_jax._versions import enable_x64

    with enable_x64(x64):
        half = jnp.ones((1, 2), jnp.bfloat16)
        assert ao.softplus(jnp.arange(2)).dtype == default
        assert ao.cross_entropy(half, [1], weight=[1.0, 2.0]).dtype == jnp.bfloat16
        assert jax.grad(lambda x: ao.logsumexp(x))(half).dtype == jnp.bfloat16


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_weak_type_stays_weak(wrap):
    half, weak = jnp.ones(2, jnp.bfloat16), jnp.asarray(1.0)
    assert (half * wrap(ao.softplus)(weak)).dtype == jnp.bfloat16
    assert wrap(ao.logaddexp)(half, weak).dtype == jnp.bfloat16
    assert (half * wrap(ao.softplus)(jnp.float32(1))).dtype == jnp.float32
    assert jax.grad(wrap(ao.softplus))(0.0) == 0.5


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_eager_call_under_a_transfer_guard(call, operands, implementation):
    x, w = operands[0][0], operands[1]
    on_device = jnp.asarray(x), jnp.asarray(w)
    with jax.transfer_guard("disallow"):
        got = call(*on_device)
    with ao.use("portable"):
        close(got, call(x, w))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_labels_masks_and_parameters_may_be_numpy_arrays(wrap):
    def loss(x):
        keep, weight = np.array([True, True, False]), np.array([1.0, 3, 5])
        return ao.cross_entropy(x, np.array([1]), where=keep, weight=weight, reduction="sum")

    value = wrap(loss)(jnp.zeros((1, 3)))
    assert value.dtype == jnp.float32
    close(value, 3 * np.log(2))


def test_what_float32_cannot_hold_is_kept_without_x64(implementation):
    def weighted(x):
        return ao.logsumexp(x, b=[1, 1e-50])

    x, times = jnp.array([0.0, 200]), jnp.array([1_700_000_001, 1_700_000_003])
    if jax.__version_info__ < (0, 8):
        with pytest.raises(ValueError, match="turn on jax_enable_x64"):
            jax.jit(weighted)(x)
        np.testing.assert_allclose(weighted(x), 84.87074535029772, rtol=2e-7)
        return
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(weighted)))(x[None])
    assert value.dtype == gradient.dtype == weighted(x).dtype == jnp.float32
    np.testing.assert_allclose([value[0], weighted(x)], 84.87074535029772, rtol=2e-7)
    np.testing.assert_allclose(gradient, [[1.383896526736737e-37, 1]], rtol=1e-6)
    for distances in (ao.cdist, jax.jit(ao.cdist)):
        assert distances(times[:, None]).tolist() == [[0, 2], [2, 0]]
    close(ao.softmax(times), [0.11920292202211755, 0.8807970779778823])


def test_the_callers_strict_promotion_does_not_reach_a_formula():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        x, w = jnp.zeros((1, 2), jnp.bfloat16), jnp.ones(2)
        gradient = jax.grad(ao.cross_entropy)(x, jnp.array([0]), weight=w)
    assert gradient.tolist() == [[-0.5, 0.5]]


def test_a_label_out_of_range_is_refused_or_nan():
    logits, labels = jnp.zeros((1, 2)), jnp.array([2])
    for call in (ao.cross_entropy, jax.grad(ao.cross_entropy)):
        with pytest.raises(ValueError, match="the label 2"):
            call(logits, labels)
    assert jnp.isnan(jax.jit(ao.cross_entropy)(logits, labels))
    assert jnp.isnan(jax.jit(lambda: ao.cross_entropy(logits, labels))())


def test_refusals():
    x = jnp.zeros(2)
    with pytest.raises(ValueError, match="out cannot be written"):
        ao.tanh(x, out=x)
    with pytest.raises(TypeError, match="x2 is from numpy"):
        ao.logaddexp(x, np.zeros(2))
    with pytest.raises(TypeError, match="x is an array of key"):
        ao.tanh(jax.random.key(0))


def test_a_new_float_option_compiles_nothing(caplog, implementation):
    x = jnp.ones((2, 2))

    def compilations(value):
        caplog.clear()
        with jax.log_compiles():
            jax.grad(lambda x: ao.softplus(x, beta=value).sum())(x)
            ao.matern(x, nu=value, length_scale=value)
        return caplog.text.count("Compiling")

    jax.clear_caches()
    assert compilations(1.1) > 0
    assert compilations(1.2) == 0


def test_an_override_runs_eagerly_and_keeps_our_derivative():
    class Sevens:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            if (request.library, request.direction) == ("jax", "value"):
                return lambda x: jnp.full_like(x, 7)
            return None

    ao.register_backend(Sevens(), name="sevens")
    try:
        assert jax.value_and_grad(ao.sigmoid)(0.0) == (7, 0.25)
        assert jax.jit(ao.sigmoid)(0.0) == 0.5
    finally:
        ao.unregister_backend("sevens")


@pytest.mark.parametrize("op", [partial(ao.matern, length_scale=9.0), ao.logmatmulexp])
def test_pairs_keep_to_the_memory_limit_in_a_graph_that_does_not_grow(op, implementation):
    def lowered(n):
        shapes = (n, 128), (128, n) if op is ao.logmatmulexp else (n, 128)
        gradient = jax.value_and_grad(lambda x, y: (op(x, y) ** 2).sum(), (0, 1))
        return jax.jit(gradient).lower(*(jax.ShapeDtypeStruct(s, "float32") for s in shapes))

    assert lowered(1024).compile().memory_analysis().temp_size_in_bytes < 64e6
    assert len(lowered(8192).as_text()) < 2.5 * len(lowered(1024).as_text())


def test_tiles_give_what_the_whole_does(rng, implementation):
    x, y = rng.standard_normal((2, 333, 5), np.float32)
    cotangent = rng.standard_normal((333, 301), np.float32)
    with ao.use("portable"):
        value, pullback = ao.vjp(ao.rbf, x, y[:301], amplitude=2.0, wrt=("x", "y", "amplitude"))
        wanted = value, *pullback(cotangent)
    value, pullback = jax.vjp(lambda x, y, a: ao.rbf(x, y, amplitude=a), x, y[:301], 2.0)
    for got, each in zip((value, *pullback(cotangent)), wanted, strict=True):
        close(got, each)


def test_export_with_a_symbolic_shape():
    pytest.importorskip("jax.export")  # JAX 0.6 does not load it by itself
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, d"), "float32")
    exported = jax.export.export(jax.jit(jax.grad(lambda x: ao.logsumexp(x, -1).sum())))(spec)
    close(exported.call(jnp.zeros((2, 5))), 0.2)


@pytest.mark.parametrize(
    "kind", ["Explicit", *(pytest.param(k, marks=pytest.mark.slow) for k in ("Auto", "shard_map"))]
)
def test_sharded_arrays(kind, python):
    if kind == "Explicit" and not hasattr(jax.sharding, "use_abstract_mesh"):
        pytest.skip("this JAX is too old for explicit axes")
    printed = python(
        f"""
        import jax, numpy as np, arrayops as ao
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        jax.config.update("jax_num_cpu_devices", 4)
        kinds = (getattr(AxisType, "{kind}", AxisType.Auto),) * 2
        mesh = jax.make_mesh((2, 2), ("i", "j"), axis_types=kinds)
        x, w = np.random.default_rng(0).uniform(1, 2, (2, 20, 20)).astype("float32")

        def layers(x, w):
            return ao.softmax(ao.logcumsumexp(ao.rms_norm(x, w)))

        def loss(x, w):
            if "{kind}" == "shard_map":
                rows = jax.shard_map(layers, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
            else:
                rows = layers
            return ao.logsumexp(ao.rbf(30 * rows(x, w)))

        sharding = NamedSharding(mesh, P("i", "j"))
        spread = jax.device_put(x, sharding)
        assert ao.softmax(spread).sharding.is_equivalent_to(sharding, 2)
        assert ao.vjp(ao.tanh, spread)[1](1.0)[0].sharding.is_equivalent_to(sharding, 2)
        labels = jax.device_put(np.ones((4, 6), "int32"), NamedSharding(mesh, P(None, "j")))
        logits = jax.device_put(np.ones((4, 6, 5), "float32"), NamedSharding(mesh, P(None, "j")))
        assert np.allclose(ao.cross_entropy(logits, labels, reduction="none"), np.log(5))
        got = jax.jit(jax.grad(loss, (0, 1)))(spread, w[0])
        plain = jax.jit(jax.grad(lambda x, w: ao.logsumexp(ao.rbf(30 * layers(x, w))), (0, 1)))
        for each, wanted in zip(got, plain(x, w[0])):
            print(abs(np.asarray(each) - np.asarray(wanted)).max() / abs(wanted).max())
        """
    )
    assert [float(error) < 1e-4 for error in printed.split()] == [True, True], printed


def test_the_formulas_cosine_distance_is_symmetric_and_0_for_parallel_points(rng):
    points = jnp.asarray(rng.normal(0.5, size=(37, 3)), "float32")
    with ao.use("portable"):
        distances, on_a_line = (ao.cdist(x, metric="cosine") for x in (points, abs(points[:, :1])))
    assert (distances == distances.T).all()
    assert not on_a_line.any()


def test_each_row_gets_its_own_sum_of_products(rng):
    """With this many points, jaxlib 0.10.2 can give both rows the first one's sum."""
    x = rng.standard_normal((2, 2), np.float32)
    y, tangent = rng.random((2, 19_500, 2), np.float32)
    v = rng.random(19_500, np.float32)
    with ao.use("portable"):
        got, wanted = (
            ao.jvp(ao.kernel_matmul, (wrap(x), wrap(y), wrap(v)), (wrap(tangent),), wrt=("y",))[1]
            for wrap in (jnp.asarray, np.asarray)
        )
    close(got, wanted)


def test_a_sum_of_products_in_seven_axes(python):
    """jaxlib 0.10.2 can crash the process on such a sum, so this runs in another."""
    printed = python(
        """
        import jax, numpy as np, arrayops as ao

        x, y = np.random.default_rng(0).random((2, 3, 1, 2, 2, 8, 8, 8), np.float32)
        similarity = lambda x, y: ao.cosine_similarity(x, y, axis=3)
        with ao.use("portable"):
            print(abs(jax.jit(similarity)(x, y) - similarity(x, y)).max())
        """
    )
    assert float(printed) < 1e-6
