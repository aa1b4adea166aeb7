"""Measures errors in ULPs, after the three allowances that `Terms` describes."""

import numpy as np

from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import Array, Format
from arrayops.conformance._reference.terms import Terms


def ulps(
    got: Array,
    wanted: Terms,
    format: Format,
    working: Format,
    is_gradient: bool,
    flushes: bool = False,
    is_relative: bool = False,
) -> Array:
    """The error of each entry of ``got``. It is infinite where only one side is NaN.

    ``flushes`` says that the library's arithmetic turns subnormal terms into 0. With
    ``is_relative``, errors are measured in units of ``wanted.size`` instead of its ULP.
    """
    m, exact = wanted.m, wanted.value
    got = floats(got)
    # As in IEEE rounding, infinity counts as the next number after the largest finite one.
    overflow = m.array(2) ** format.max_exponent

    def capped(values: Array) -> Array:
        return np.where(
            values > overflow, overflow, np.where(values < -overflow, -overflow, values)
        )

    error = abs(capped(m.array(got)) - capped(exact))

    # Allowance 2: the unit is the ULP of the sum of |terms|. Without cancellation, that is the ULP
    # of the result.
    binade = m.binade(np.where(abs(exact) >= overflow, overflow / 2, wanted.size))

    def ulp(of: Format) -> Array:
        return np.asarray(np.where(binade > of.tiny, binade, m.array(of.tiny)) * of.epsilon)

    # Allowance 1: exp(t) amplifies the rounding error of t, which costs ULPs of the working type.
    allowed = ulp(working) * wanted.slack
    # Allowance 3: a subnormal result may be 0, and a gradient may drop terms with a subnormal
    # factor.
    if is_gradient:
        allowed = allowed + wanted.size * np.where(wanted.size < working.tiny, 1, wanted.vanishing)
    if flushes:
        allowed = allowed + np.where(wanted.size < working.safe_minimum, wanted.size, 0)
    flushed = (got == 0) & (abs(exact) < working.tiny)

    # An infinite result is accepted when the terms overflow the format, even if their sum does not.
    is_beyond = (wanted.size > 2 * overflow) & (abs(exact) < overflow) & np.isinf(got)

    unit = np.maximum(wanted.size, m.array(format.tiny)) if is_relative else ulp(format)
    errors = np.where(flushed | is_beyond, 0, np.clip(floats((error - allowed) / unit), 0, 1e308))
    is_special = (exact != exact) | (abs(exact) == np.inf) | np.isnan(got)
    return np.where(is_special | np.isnan(errors), _mismatch(got, floats(exact)), errors)


def _mismatch(got: Array, wanted: Array) -> Array:
    return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.inf)
