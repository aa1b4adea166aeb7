import runpy
from pathlib import Path

import pytest

from arrayops._formula import coefficients


# mpmath 1.4 asks for `asc=`, which 1.3 lacks, and torch's SymPy pins 1.3.
@pytest.mark.filterwarnings("ignore:Descending:DeprecationWarning")
def test_the_coefficients_are_what_their_script_prints(capsys):
    pytest.importorskip("mpmath")
    runpy.run_path(Path(__file__).with_name("fit_coefficients.py"))
    assert capsys.readouterr().out == Path(coefficients.__file__).read_text("utf-8")
