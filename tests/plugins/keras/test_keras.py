"""A Keras model that uses our ops fits, saves and loads, on each of Keras's backends."""

from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("backend", "other"),
    [
        ("tensorflow", "tensorflow"),
        pytest.param("tensorflow", "torch", marks=pytest.mark.slow),
        pytest.param("jax", "tensorflow", marks=pytest.mark.slow),
        pytest.param("torch", "jax", marks=pytest.mark.slow),
    ],
)
def test_a_model_fits_and_saves_and_then_loads_in_another_process(backend, other, python):
    for name in ("keras", backend, other):
        if not find_spec(name):
            pytest.skip(f"needs {name}")
    path = Path(__file__).with_name("fit_save_load.py")
    start = f"import runpy; steps = runpy.run_path({str(path)!r})"
    steps = "steps['check_variables_and_losses'](); steps['fit_and_save']()"
    assert python(f"{start}; {steps}; print('saved')", KERAS_BACKEND=backend) == "saved"
    assert python(f"{start}; steps['load'](); print('loaded')", KERAS_BACKEND=other) == "loaded"
