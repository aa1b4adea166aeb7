"""The public surface. Programs depend on every line of `public_api.txt`: add, but never change."""

import dataclasses
import doctest
import inspect
import pkgutil
import pydoc
import re
import typing
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao
import arrayops_keras
import arrayops_torch
from arrayops import conformance, extend, plugin
from arrayops._backends import hooks as _hooks
from arrayops._definition import OP_OF_FUNCTION

FUNCTIONS = [*filter(inspect.isfunction, vars(ao).values()), conformance.assert_conforms]
DECORATORS = [getattr(extend, name) for name in extend.__all__]


def is_public(name):
    return name[0].isalpha()


def without_annotations(function):
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return inspect.Signature(parameters)


def describe(name, thing):
    is_protocol = inspect.isclass(thing) and typing.Protocol in thing.__bases__
    has_signature = inspect.isfunction(thing) or (inspect.isclass(thing) and not is_protocol)
    signature = str(without_annotations(thing)) if has_signature else ""
    yield name + re.sub(r"<function (\w+) at \w+>", r"\1", signature)
    if inspect.isclass(thing) and not dataclasses.is_dataclass(thing):
        for member, value in vars(thing).items():
            if is_public(member) and inspect.isfunction(value):
                yield from describe(f"{name}.{member}", value)


def surface():
    for module in (ao, plugin, conformance, extend, arrayops_keras, arrayops_torch):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name in ("arrayops_adapter", "arrayops_implementation", "arrayops_driver"):
        yield from describe(f"hook {name}", getattr(_hooks, name))


def test_the_names_and_signatures_are_those_that_are_pinned():
    assert [*surface()] == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_nothing_else_is_public():
    modules = {each.name for each in pkgutil.iter_modules(ao.__path__) if is_public(each.name)}
    assert modules == {"conformance", "extend", "plugin"}
    assert set(filter(is_public, vars(ao))) - modules == set(ao.__all__)


@pytest.mark.parametrize("op", OP_OF_FUNCTION, ids=lambda op: op.__name__)
def test_help_shows_the_signature_and_an_example(op):
    text = pydoc.render_doc(op, renderer=pydoc.plaintext)
    parameters = inspect.signature(op).parameters
    assert all(f"{name}: " in text for name in parameters)
    assert ">>> " in text
    assert typing.get_type_hints(op).keys() == {*parameters, "return"}


@pytest.mark.parametrize("function", FUNCTIONS + DECORATORS)
def test_a_docstring_describes_each_parameter(function):
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"^(\S[^:\n]*)", section, re.MULTILINE)))
    assert described == [*inspect.signature(function).parameters]


@pytest.mark.parametrize("function", [*OP_OF_FUNCTION, ao.vjp, ao.jvp, ao.explain, *DECORATORS])
def test_a_docstrings_examples_print_what_they_say(function):
    name = function.__name__
    names = {"np": np, "ao": ao, name: function}
    test = doctest.DocTestParser().get_doctest(function.__doc__, names, name, None, None)
    outcome = doctest.DocTestRunner().run(test)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
