"""Gives the examples in docstrings their `np` and `ao`."""

import numpy as np
import pytest

import arrayops as ao


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, ao=ao)
