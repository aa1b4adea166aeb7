"""Makes each job one XLA program, so that an eager call is fused, as a jitted one is."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from arrayops._backends.adapter import Adapter
from arrayops._base.dtypes import Arguments, Array
from arrayops._formula.primitives import Job, Numbers
from arrayops._runtime import portable as _portable
from arrayops_jax._sharding import with_automatic_sharding
from arrayops_jax._tiles import in_tiles


def run_compiled(adapter: Adapter, job: Job) -> Sequence[Array]:
    numbers, constants = {}, dict(job.constants)
    for name, value in job.numbers.items():
        # A rule that autodiff calls later can close over coefficients only if they are constants.
        if type(value) is Numbers and adapter.is_recording(list(job.arrays.values())):
            constants[name] = value
        else:
            numbers[name] = np.array(value, job.dtype)
    hashable: dict[str, Any] = {"arrays": (), "numbers": (), "constants": tuple(constants.items())}
    results: Sequence[Array] = _program(adapter, job._replace(**hashable), job.arrays, numbers)
    return results


@partial(jax.jit, static_argnums=(0, 1))
def _program(adapter: Adapter, job: Job, arrays: Arguments, numbers: Arguments) -> Sequence[Array]:
    def evaluate(arrays: Arguments, numbers: Arguments) -> Sequence[Array]:
        numbers = {name: Numbers(x) if x.ndim else x for name, x in numbers.items()}
        whole = job._replace(arrays=arrays, numbers=numbers, constants=dict(job.constants))
        return in_tiles(partial(_portable.evaluate, adapter), whole)

    return with_automatic_sharding(evaluate, job.results, arrays, numbers)
