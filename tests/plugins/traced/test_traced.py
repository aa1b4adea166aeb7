"""A traced or compiled call equals the eager one, at other sizes and inside a caller's arithmetic.

Each test takes a seeded sample of the calls, and leaves the rest to `tox -e full-slow`.
"""

import random
import warnings

import numpy as np
import pytest
from every_call import CALLS, arguments

import arrayops as ao


def sampled(count, seed, always=()):
    chosen = {*random.Random(seed).sample(sorted(CALLS), count), *always}
    marked = [pytest.param(n, marks=() if n in chosen else pytest.mark.slow) for n in CALLS]
    return pytest.mark.parametrize("name", marked)


def inside_arithmetic(name):
    """The call, with each float argument a product that a compiler may fuse into our formula."""

    def function(scale, *args):
        scaled = [x * scale if "float" in str(x.dtype) else x for x in args]
        return CALLS[name][0](*scaled) * scale + scale

    return function


def check(function, name, wrap, rng, **sizes):
    args = [np.array(0.7, "float32"), *arguments(name, rng, **sizes)]
    with ao.use("portable"):
        wanted = inside_arithmetic(name)(*args)
    got = np.asarray(function(*map(wrap, args)))
    np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6, strict=True, err_msg=str(sizes))


@pytest.mark.parametrize("traced_size", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_torch_jit_trace(name, traced_size, rng):
    torch = pytest.importorskip("torch")
    example = [np.array(0.5, "float32"), *arguments(name, rng, *[traced_size] * 3)]
    with warnings.catch_warnings(), torch.jit.optimized_execution(False):
        warnings.simplefilter("ignore")  # the tracer is deprecated, and warns of each size's check
        traced = torch.jit.trace(
            inside_arithmetic(name), (*map(torch.tensor, example),), check_trace=False
        )
        check(traced, name, torch.tensor, rng, n=3, d=7, m=5)
        check(traced, name, torch.tensor, rng, n=4, d=2, m=3, j=1, k=1)
        check(traced, name, torch.tensor, rng, n=1, d=1, m=1)


@sampled(4, seed=0, always=["reversed scan", "smoothed"])
def test_jax_export_with_symbolic_sizes(name, rng):
    jax = pytest.importorskip("jax")
    sizes = dict(zip("ndm", jax.export.symbolic_shape("n, d, m"), strict=True))
    sizes |= {"j": 1, "k": 1}
    examples = arguments(name, rng, 1, 1, 1)
    specs = [
        jax.ShapeDtypeStruct([sizes[axis] for axis in axes.rstrip("?#+")], x.dtype)
        for axes, x in zip(CALLS[name][1:], map(jax.numpy.asarray, examples), strict=True)
    ]
    exported = jax.export.export(jax.jit(inside_arithmetic(name)))(np.float32(0), *specs)
    check(exported.call, name, jax.numpy.asarray, rng, n=3, d=7, m=5, j=1, k=1)


@sampled(6, seed=1)
def test_jax_jit(name, implementation, rng):
    jax = pytest.importorskip("jax")
    check(jax.jit(inside_arithmetic(name)), name, jax.numpy.asarray, rng, n=3, d=20, m=5)


@sampled(3, seed=2)
def test_torch_compile(name, implementation, rng):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    compiled = torch.compile(inside_arithmetic(name), fullgraph=True, backend="aot_eager")
    for n, d, m in [(1, 1, 1), (3, 7, 5), (4, 2, 3)]:
        check(compiled, name, torch.tensor, rng, n=n, d=d, m=m)


POINTS = np.array([[1.1, 2.3, 0.7], [4.7, -0.9, 3.3], [0.6, 5.9, -2.1]], "float32")
SCALES = np.array([0.3, 0.7, 1.3], "float32")

# In each, a difference must be exactly 0, though a compiler could take one side unrounded.
EXACT = {
    "a kernel's diagonal": lambda x: ao.matern(x, nu=0.1),
    "the gradient at equal points": lambda x: ao.vjp(ao.cdist, x)[1](1.0)[0],
    "the best paths": lambda x: ao.vjp(ao.logmatmulexp, x * 1.7e8, x * 1.7e8)[1](1.0)[0],
    "the peak of a row": lambda x: ao.log_softmax(x * 1.7e8),
    "equal distributions": lambda x: ao.kl_div_with_logits(x * 1e3, x * 1e3),
    "equal terms": lambda x: ao.logsubexp(x, x),
    "infinite peaks": lambda x: ao.softmax(x * 1e38 * 2.0),
    "the rounding of x - max": lambda x: ao.softmax(x * 9.1),
}


@pytest.mark.parametrize("compiler", ["jax", pytest.param("torch", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", EXACT)
def test_a_callers_product_is_rounded_before_we_subtract(name, compiler, implementation):
    library = pytest.importorskip(compiler)
    if compiler == "torch":
        library.compiler.reset()
    compile, wrap = (
        (library.jit, library.numpy.asarray)
        if compiler == "jax"
        else (library.compile, library.tensor)
    )
    got = compile(lambda x, scales: EXACT[name](x * scales))(wrap(POINTS), wrap(SCALES))
    rtol = 1e-6 if name == "the rounding of x - max" else 3e-5
    with ao.use("portable"), np.errstate(over="ignore"):
        np.testing.assert_allclose(got, EXACT[name](POINTS * SCALES), rtol=rtol)
