"""Arguments that the working dtype cannot hold. The literals are from mpmath."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao

WIDE_CALLS = {
    "a tiny weight": ("logsumexp", [[0, 200]], {"b": [1, 1e-50]}, 84.87074535029772),
    "a huge weight": ("logsumexp", [[0, 0]], {"b": 1e300}, 691.4686750787737),
    "a harmless one": ("logsumexp", [[1, 0]], {"b": [1, 1e-50]}, 1.0),
    "a huge amplitude": ("rbf", [[[0]], [[20]]], {"amplitude": 1e45}, [[1383.896526736737]]),
    "a tiny scale": ("rbf", [[[0]], [[0]]], {"length_scale": [1e-50]}, [[1.0]]),
    "a huge scale": ("rbf", [[[0]], [[2.0**127]]], {"length_scale": [2.0**129]}, [[0.96923323]]),
    "a huge gain": ("rms_norm", [[0, 2.0**-100], [1e50, 1e50]], {"eps": 1.0}, [0, 7.888609052e19]),
    "a huge binary weight": (
        "binary_cross_entropy_with_logits",
        [[-100], np.float64(0)],
        {"weight": 1e50},
        3720075.976020836,
    ),
}


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("case", WIDE_CALLS)
def test_a_parameter_keeps_a_value_that_float32_lacks(case, as_array, library, implementation):
    name, args, options, expected = WIDE_CALLS[case]
    op = getattr(ao, name)

    def parameter(value):
        return library.array(value, "float64") if as_array else value

    count = 2 if name == "rbf" else 1
    args = [*map(library.array, args[:count]), *map(parameter, args[count:])]
    options = {key: v if key == "eps" else parameter(v) for key, v in options.items()}
    for _ in range(2):
        result = op(*args, **options)
        assert library.dtype(result) == "float32"
        assert_allclose(library.read(result), expected, rtol=2e-7)


def test_the_gradients_of_a_widened_call_have_their_arguments_dtypes(library, implementation):
    x, b = library.array([0, 200]), library.array([1, 1e-50], "float64")
    _, pullback = ao.vjp(ao.logsumexp, x, b=b, wrt=("x", "b"))
    d_x, d_b = pullback(1.0)
    assert (library.dtype(d_x), library.dtype(d_b)) == ("float32", "float64")
    assert_allclose(library.read(d_x), [1.383896526736737e-37, 1], rtol=1e-6)
    assert_allclose(library.read(d_b), [1.383896526736737e-37, 1e50], rtol=1e-6)


def test_whether_a_call_is_widened_does_not_depend_on_the_one_before(library, rng, forget_calls):
    x = library.array(rng.normal(size=(200, 3)))
    weights = [library.array(b, "float64") for b in ([0.3, 0.7, 0.1], [0.3, 0.7, 1e-50])]
    firsts = []
    for b in weights:
        forget_calls()
        firsts.append(ao.logsumexp(x, 1, b=b))
    for index in (0, 1, 0):
        assert_array_equal(ao.logsumexp(x, 1, b=weights[index]), firsts[index])


@pytest.mark.parametrize(
    ("dtype", "start"),
    [("int32", 1_700_000_000), ("int64", 1_700_000_000 * 10**9), ("uint64", 2**64 - 9)],
)
def test_integer_points_are_subtracted_before_they_are_rounded(
    dtype, start, library, implementation
):
    x, y = (
        library.xp.asarray(np.array([[start + step] for step in steps], dtype))
        for steps in ([1, 3], [0])
    )
    assert_array_equal(ao.cdist(x, y), [[1], [3]])
    assert_array_equal(ao.cdist(x), [[0, 2], [2, 0]])
    assert_array_equal(ao.cdist(x, y, "sqeuclidean", paired=True), [1, 9])
    assert_allclose(ao.rbf(x, y, length_scale=2.0), np.exp([[-1 / 8], [-9 / 8]]), rtol=1e-6)
    assert_allclose(ao.matern(x, y, nu=0.5), np.exp([[-1], [-3]]), rtol=1e-6)


def test_integers_far_apart_do_not_wrap_around(library):
    x = library.xp.asarray(np.array([[-(2**63)], [2**63 - 1]]))
    assert_allclose(ao.cdist(x), [[0, 2.0**64], [2.0**64, 0]])


def test_integer_points_keep_their_digits_beside_floats(library):
    x = library.xp.asarray(np.array([[2**30 + 1], [2**60 + 1]]))
    y = library.array([[2**30], [2**60]])
    assert_array_equal(ao.cdist(x, y, paired=True), [1, 1])
    assert_array_equal(ao.cdist(y, [[2**30 + 1], [2**60 + 1]], paired=True), [1, 1])


def test_a_scale_beside_large_integers_has_its_gradient(library, implementation):
    x = library.xp.asarray(np.array([[2**60], [2**60 + 2]]))
    scale = library.array([2.0])
    _, pullback = ao.vjp(ao.rbf, x, length_scale=scale, wrt=("length_scale",))
    assert_allclose(pullback(1.0)[0], [np.exp(-0.5)], rtol=1e-6)


def test_large_integer_logits_keep_their_differences(library):
    x = library.xp.asarray(np.array([2**30, 2**30 + 1]))
    assert_allclose(ao.softmax(x), [0.2689414213699951, 0.7310585786300049], rtol=1e-6)
    assert ao.vjp(ao.softmax, x)[1](1.0)[0].dtype == ao.softmax(x).dtype


def test_a_list_of_arrays_makes_no_python_number_of_an_entry():
    parts = [np.zeros(200_000), np.ones(200_000)]
    ao.logsumexp(parts, axis=0)
    tracemalloc.start()
    result = ao.logsumexp(parts, axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result, 1.3132616875182228)
    assert peak < 6 * parts[0].nbytes  # a Python float takes four times an entry's memory


class _Kilometres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class _Tagged(np.ndarray):
    tag = "plain"


def test_a_subclass_with_its_own_arithmetic_is_refused():
    x = np.ones((2, 2))
    with pytest.raises(TypeError, match=r"cdist: y is a _Kilometres, whose units"):
        ao.cdist(x, x.view(_Kilometres))
    with pytest.raises(TypeError, match="b is a _Kilometres"):
        ao.logsumexp(x, b=x.view(_Kilometres))
    with pytest.raises(TypeError, match="list with a _Kilometres"):
        ao.logsumexp([x.view(_Kilometres)])


def test_plain_subclasses_and_memory_maps_work(tmp_path):
    mapped = np.memmap(tmp_path / "zeros", np.float64, "w+", shape=(2,))
    for x in (mapped, np.zeros(2).view(_Tagged), np.zeros(2).view(np.recarray)):
        assert_array_equal(ao.sigmoid(x), [0.5, 0.5])
