"""What the ops accept, what dtype they give, and what they refuse."""

import numpy as np
import pytest

import arrayops as ao

X = np.arange(6.0).reshape(2, 3)
X32 = X.astype(np.float32)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


REFUSALS = [
    (TypeError, "x has dtype complex128; convert", ao.softplus, [X + 0j], {}),
    (TypeError, "x has dtype complex128", ao.softplus, [1j], {}),
    (TypeError, "x has dtype str", ao.softplus, [["a"]], {}),
    (TypeError, "x has dtype datetime", ao.cdist, [X.astype("datetime64[s]")], {}),
    (TypeError, "x is a masked array; pass", ao.softmax, [np.ma.masked_less(X, 2)], {}),
    (TypeError, "y is an np.matrix; convert", ao.cdist, [X, X.view(np.matrix)], {}),
    (TypeError, "x is a str; pass", ao.sigmoid, ["1"], {}),
    (TypeError, "x is a NoneType", ao.sigmoid, [None], {}),
    (TypeError, "x is a dict", ao.sigmoid, [{}], {}),
    (ValueError, "x does not form an array", ao.sigmoid, [[[1], [1, 2]]], {}),
    (ValueError, "x does not form an array", ao.sigmoid, [10**400], {}),
    (ValueError, "beta is 0.0; pass a positive", ao.softplus, [X], {"beta": 0}),
    (ValueError, "beta is nan", ao.softplus_backward, [X, X], {"beta": np.nan}),
    (ValueError, "beta is 1e-50.*float32", ao.softplus, [X32], {"beta": 1e-50}),
    (TypeError, "beta is a ndarray; pass a Python", ao.softplus, [X], {"beta": np.ones(1)}),
    (TypeError, "beta is a bool", ao.softplus, [X], {"beta": True}),
    (ValueError, "negative_slope is inf", ao.leaky_relu, [X], {"negative_slope": np.inf}),
    (ValueError, r"grad \(4,\), x \(2, 3\) do not", ao.selu_backward, [np.ones(4), X], {}),
    (ValueError, "grad has shape", ao.softmax_backward, [X, X[:1]], {}),
    (ValueError, "axis 2 is out of range for 2 axes; pass -2 to 1", ao.softmax, [X, 2], {}),
    (ValueError, "repeats an axis", ao.logsumexp, [X, (0, -2)], {}),
    (TypeError, "axis is 1.0", ao.log_softmax, [X, 1.0], {}),
    (TypeError, "axis is True", ao.logsumexp, [X, True], {}),
    (TypeError, "axis is array", ao.logsumexp, [X, X], {}),
    (TypeError, "where has dtype float64; pass booleans", ao.softmax, [X], {"where": X}),
    (TypeError, "where has dtype int", ao.softmax, [X], {"where": [1, 0, 1]}),
    (ValueError, "where has shape", ao.softmax, [X[0]], {"where": X > 0}),
    (ValueError, r"b \(2,\) do not broadcast", ao.logsumexp, [X], {"b": [1, 2]}),
    (TypeError, "keepdims is 'no'", ao.logsumexp, [X], {"keepdims": "no"}),
    (ValueError, "metric is 'manhattan'; pass one of", ao.cdist, [X, X, "manhattan"], {}),
    (ValueError, "features of shape", ao.cdist, [X, X[:, :1]], {}),
    (ValueError, "needs 2 axes or more", ao.cdist, [X[0]], {}),
    (ValueError, "feature_ndims is -1", ao.cdist, [X], {"feature_ndims": -1}),
    (ValueError, "batch axes", ao.cdist, [np.ones((2, 4, 3)), np.ones((5, 4, 3))], {}),
    (ValueError, "do not broadcast", ao.cdist, [X, np.ones((4, 3))], {"paired": True}),
    (ValueError, "nu is 0.001; pass 0.01 to 1000, or inf", ao.matern, [X], {"nu": 0.001}),
    (ValueError, "nu is 1001", ao.matern, [X], {"nu": 1001}),
    (ValueError, "nu is nan", ao.matern, [X], {"nu": np.nan}),
    (TypeError, "nu is a str", ao.matern, [X], {"nu": "1.5"}),
    (ValueError, "only one", ao.rbf, [X], {"length_scale": 1, "inverse_length_scale": 1}),
    (ValueError, "length_scale is -1.0", ao.rbf, [X], {"length_scale": -1}),
    (ValueError, "length_scale is 0.0", ao.rbf, [X], {"length_scale": 0}),
    (ValueError, "inverse_length_scale.* -1.0", ao.rbf, [X], {"inverse_length_scale": -1}),
    (ValueError, r"against \(..., 1, 3\)", ao.matern, [X], {"length_scale": X + 1}),
    (ValueError, r"against \(..., 1, 3\)", ao.matern, [X], {"length_scale": [1, 2]}),
    (ValueError, "amplitude", ao.matern, [X], {"amplitude": [1, 2, 3]}),
    (ValueError, "names 2 axes; name one", ao.logcumsumexp, [X, None], {}),
    (TypeError, "reverse is 1", ao.logcumsumexp, [X], {"reverse": 1}),
    (ValueError, "as many columns as b has rows", ao.logmatmulexp, [X, X], {}),
    (ValueError, r"b \(1, 2\) do not fit", ao.logmatmulexp, [X, np.ones((1, 2))], {}),
    (ValueError, "b has no axes", ao.logmatmulexp, [X, 1.0], {}),
    (ValueError, "their batch axes", ao.logmatmulexp, [np.ones((2, 1, 1)), np.ones((3, 1, 1))], {}),
    (ValueError, "label 3, out of range for 3 classes", ao.cross_entropy, [X, [0, 3]], {}),
    (ValueError, "label -1, out", ao.cross_entropy, [X, [0, -1]], {"ignore_index": -100}),
    (ValueError, "label 4294967296", ao.cross_entropy, [X, np.array([0, 2**32])], {}),
    (ValueError, "label 156", ao.cross_entropy, [X, np.uint8([0, 156])], {"ignore_index": -100}),
    (ValueError, "label 1844", ao.cross_entropy, [X, ~np.uint64([0, 0])], {"ignore_index": -1}),
    (
        ValueError,
        r"shape \(2,\) and holds no integers; pass",
        ao.cross_entropy,
        [X, [0.0, 1.0]],
        {},
    ),
    (ValueError, r"\(2, 3\) and holds integers", ao.cross_entropy, [X, X.astype(int)], {}),
    (ValueError, "labels need one", ao.cross_entropy, [X, 0], {"axis": None}),
    (
        ValueError,
        "ignore_index needs integer labels",
        ao.cross_entropy,
        [X, X],
        {"ignore_index": 0},
    ),
    (TypeError, "ignore_index is 0.5", ao.cross_entropy, [X, [0, 1]], {"ignore_index": 0.5}),
    (
        ValueError,
        "smoothing is 1.5; pass 0 to 1",
        ao.cross_entropy,
        [X, X],
        {"label_smoothing": 1.5},
    ),
    (ValueError, "reduction is 'avg'", ao.cross_entropy, [X, X], {"reduction": "avg"}),
    (ValueError, r"weight has shape \(2,\).*\(3,\)", ao.cross_entropy, [X, X], {"weight": [1, 2]}),
    (ValueError, "where has shape", ao.cross_entropy, [X[0], 1], {"where": X > 0}),
    (ValueError, "target has shape", ao.binary_cross_entropy_with_logits, [X[:, :1], [0, 1]], {}),
    (ValueError, "do not broadcast", ao.kl_div_with_logits, [X, X.T], {}),
    (ValueError, r"bias has shape \(2, 3\)", ao.layer_norm, [X, None, X], {}),
    (ValueError, r"weight has shape \(3,\).*\(2,\)", ao.rms_norm, [X, X[0]], {"axis": 0}),
    (ValueError, "eps, unless 0, is -1.0; pass a pos", ao.layer_norm, [X], {"eps": -1}),
    (ValueError, "eps.* is 1e-44.*float32", ao.layer_norm, [X32], {"eps": 1e-44}),
    (ValueError, "eps.* is inf", ao.rms_norm, [X], {"eps": np.inf}),
    (TypeError, "out has dtype float32", ao.selu, [X], {"out": X32}),
    (ValueError, "out has shape", ao.selu, [X[0]], {"out": X}),
    (ValueError, "out cannot be written", ao.softmax, [X], {"out": read_only(X)}),
    (TypeError, "out is a list", ao.selu, [X], {"out": []}),
]


@pytest.mark.parametrize(
    ("error", "message", "op", "args", "options"), REFUSALS, ids=[each[1] for each in REFUSALS]
)
def test_refusal_names_the_op_and_the_cause(error, message, op, args, options):
    with pytest.raises(error, match=f"^{op.__name__}: .*{message}"):
        op(*args, **options)
    np.testing.assert_array_equal(X, np.arange(6.0).reshape(2, 3))
    np.testing.assert_array_equal(X32, X)


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ("float32", "float64", "float64"),
        ("float16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("bfloat16", "float64", "float64"),
        ("int64", "float16", "float16"),
        ("bool", "bfloat16", "bfloat16"),
    ],
)
def test_data_promotes(first, second, wanted, library):
    x, y = library.array(X, first), library.array(X, second)
    assert library.dtype(ao.cdist(x, y)) == library.dtype(ao.cdist(y, x)) == wanted


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "bool"])
def test_integers_give_the_default_float(dtype, library):
    result = ao.sigmoid(library.array([0, 1], dtype))
    assert library.dtype(result) == {"numpy": "float64", "torch": "float32"}[library.name]
    np.testing.assert_allclose(library.read(result), [0.5, 0.7310585786300049], rtol=1e-6)


def test_only_the_data_decides(library):
    x, wide = library.array(X, "float16"), library.array([1, 2, 3], "float64")
    results = [
        ao.logsumexp(x, b=wide),
        ao.logsumexp(x, b=[1, 2, 3]),
        ao.rbf(x, length_scale=wide, amplitude=np.float64(2)),
        ao.softplus_backward(np.float64(2), x, beta=np.float32(2)),
        ao.cdist(x, [[1.5, 2, 3]]),
    ]
    assert [library.dtype(each) for each in results] == ["float16"] * len(results)


def test_numbers_and_integers_are_not_rounded_to_16_bits_first(library):
    x = library.array([[256]], "bfloat16")
    assert library.read(ao.cdist(x, library.array([[257]], "int64"))) == [[1]]
    assert library.read(ao.cdist(x, [[256.5]])) == [[0.5]]


def test_scalars_and_lists_alone_are_numpy_input():
    assert type(ao.sigmoid(0)) is type(ao.logsumexp([1, 2])) is np.float64
    assert type(ao.sigmoid(np.float32(0))) is type(ao.logsumexp(X32)) is np.float32
    assert type(ao.selu_backward(1.0, np.float16(0))) is np.float16
    assert type(ao.selu_backward([1.0], np.float16(0))[0]) is np.float64
    assert ao.softmax(3.0) == 1
    assert ao.softmax([[], []], where=[]).shape == (2, 0)
    assert ao.logsumexp([1.0, 2.0], where=False) == -np.inf


def test_values_outside_a_domain_give_nan_without_a_warning(implementation):
    with np.errstate(all="raise"):
        assert np.isnan(ao.safe_sqrt(-1.0))
        assert np.isnan(ao.rbf(X32, length_scale=[1, -1, 1])).all()
        assert np.isnan(ao.rbf(X32, inverse_length_scale=np.array(-1.0))).all()


def test_shapes_of_pairwise_results():
    x, y = np.ones((7, 1, 4, 2, 3)), np.ones((5, 6, 2, 3))
    assert ao.cdist(x, y, feature_ndims=2).shape == (7, 5, 4, 6)
    assert ao.cdist(y, feature_ndims=0).shape == (5, 6, 2, 3, 3)
    assert ao.cdist(y, X, paired=True).shape == (5, 6, 2)
    assert ao.rbf(X, length_scale=np.ones((5, 1, 1))).shape == (5, 2, 2)
    assert ao.rbf(X, amplitude=np.ones((4, 1, 1))).shape == (4, 2, 2)
    assert ao.rbf(X, X[0], length_scale=X + 1, paired=True).shape == (2,)


@pytest.mark.parametrize("a", [(3,), (1, 3), (2, 3), (4, 1, 2, 3)])
@pytest.mark.parametrize("b", [(3,), (3, 1), (5, 3, 2)])
def test_logmatmulexp_has_the_shapes_of_matmul(a, b):
    a, b = np.ones(a), np.ones(b)
    assert ao.logmatmulexp(a, b).shape == (a @ b).shape


def test_labels_have_no_derivative():
    with pytest.raises(TypeError, match="target holds labels, which have no derivative"):
        ao.vjp(ao.cross_entropy, X, [0, 1], wrt=("target",))


def test_labels_may_be_a_number_or_an_empty_list(library):
    assert library.read(ao.cross_entropy(library.array([0, -200]), 1)) == 200
    assert library.read(ao.cross_entropy(library.array(np.zeros((2, 0, 3))), [[], []])) == 0


def test_a_list_may_hold_plain_arrays_but_not_masked_ones():
    assert ao.softmax([np.zeros(2), [np.float32(0), 0]]).tolist() == [[0.5, 0.5]] * 2
    with pytest.raises(TypeError, match="x is a list with a MaskedArray"):
        ao.softmax([[np.ma.array([1.0, 2.0], mask=[0, 1])]])


@pytest.mark.parametrize("strides", [(0, 8), (8, 8)])
def test_out_may_not_overlap_itself(strides):
    out = np.lib.stride_tricks.as_strided(np.zeros(4), (2, 2), strides)
    with pytest.raises(ValueError, match="out cannot be written"):
        ao.sigmoid(np.ones((2, 2)), out=out)
    assert not out.any()
