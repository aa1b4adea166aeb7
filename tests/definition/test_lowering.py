"""An op lowers to a program from shapes and dtypes alone."""

import pickle

from arrayops._definition import OPS
from arrayops.plugin import ArraySpec

OPTIONS = {"y": None, "feature_ndims": 1, "paired": False, "metric": "euclidean"}


def test_the_gradient_of_a_twice_viewed_array_is_rounded_only_after_its_parts_are_added():
    program = OPS["cdist"].lower({"x": ArraySpec((10**9, 3), "bfloat16")}, OPTIONS, "vjp", ("x",))
    parts, total = ([dtype for _, dtype in step.job.results] for step in program.steps)
    assert (parts, total) == (["float32", "float32"], ["bfloat16"])
    assert program.inputs == ("x", "cotangent")
    assert [view.shape for view in program.outputs] == [(10**9, 3)]


def test_a_float_option_changes_the_numbers_and_no_job():
    first, second = (
        OPS["softplus"].lower({"x": ArraySpec((4,), "float32")}, {"beta": beta})
        for beta in (1.0, 2.0)
    )
    assert first.steps == second.steps
    assert (first.numbers, second.numbers) == ({"beta": 1.0}, {"beta": 2.0})


def test_a_program_can_be_sent_to_another_process():
    specs = dict.fromkeys("ab", ArraySpec((2, 2), "float64"))
    program = OPS["logmatmulexp"].lower(specs, {})
    assert pickle.loads(pickle.dumps(program)) == program
