"""Adds the conformance options to pytest, but only if the command line names this package.

pytest rejects unknown options before it reads any conftest.py of a ``--pyargs`` package, so this
must be an entry point. Every pytest run loads it, so it imports none of the checks.
"""

import pytest

_PACKAGE = "arrayops.conformance"


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    if _PACKAGE in args:
        early_config.pluginmanager.import_plugin(f"{_PACKAGE}._pytest_options")
