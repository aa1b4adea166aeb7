"""Measures errors in ULPs, after the three allowances."""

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
    """The error of each entry of ``got``. It is infinite where one side alone is NaN.

    ``flushes`` says that the library's arithmetic turns subnormal terms into 0. With
    ``is_relative``, the unit is the terms' size and not its ULP.
    """
    m, exact = wanted.m, wanted.value
    got = floats(got)
    # Rounding treats infinity as the number after the largest, and so do errors near overflow.
    overflow = m.array(2) ** format.max_exponent

    def capped(values: Array) -> Array:
        return np.where(
            values > overflow, overflow, np.where(values < -overflow, -overflow, values)
        )

    error = abs(capped(m.array(got)) - capped(exact))

    # Allowance 2: the unit is the ULP of the terms' sizes, which is the result's if none cancel.
    binade = m.binade(np.where(abs(exact) >= overflow, overflow / 2, wanted.size))

    def ulp(of: Format) -> Array:
        return np.asarray(np.where(binade > of.tiny, binade, m.array(of.tiny)) * of.epsilon)

    # Allowance 1: a rounded exponent costs ULPs of the working type.
    allowed = ulp(working) * wanted.slack
    # Allowance 3: what is below the normal range may be 0, and a gradient may lack such terms.
    if is_gradient:
        allowed = allowed + wanted.size * np.where(wanted.size < working.tiny, 1, wanted.vanishing)
    if flushes:
        allowed = allowed + np.where(wanted.size < working.safe_minimum, wanted.size, 0)
    flushed = (got == 0) & (abs(exact) < working.tiny)

    # Terms that must cancel have no finite ULP if they are themselves too large for the format.
    is_beyond = (wanted.size > 2 * overflow) & (abs(exact) < overflow) & np.isinf(got)

    unit = np.maximum(wanted.size, m.array(format.tiny)) if is_relative else ulp(format)
    errors = np.where(flushed | is_beyond, 0, np.maximum(floats((error - allowed) / unit), 0))
    is_special = (exact != exact) | (abs(exact) == np.inf) | np.isnan(got)
    return np.where(is_special | np.isnan(errors), _mismatch(got, floats(exact)), errors)


def _mismatch(got: Array, wanted: Array) -> Array:
    return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.inf)
