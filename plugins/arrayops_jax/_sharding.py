"""Handles sharding that is part of an array's type: explicit mesh axes and `shard_map` axes."""

from collections.abc import Callable, Sequence

import jax
from jax.sharding import NamedSharding, PartitionSpec

from arrayops.plugin import Array, ArraySpec
from arrayops_jax._versions import as_varying, varying_axes


def with_automatic_sharding(
    function: Callable[..., Sequence[Array]],
    results: Sequence[ArraySpec],
    arrays: Sequence[Array],
    numbers: dict[str, Array],
) -> Sequence[Array]:
    """Run `function` with automatic sharding, as JAX cannot slice an explicitly sharded axis.

    Each axis of a result is sharded like that axis of the first operand that shards it.
    """
    shardings = [jax.typeof(x).sharding for x in arrays]
    mesh = next((each.mesh for each in shardings if each.mesh.explicit_axes), None)
    if mesh is None:
        return function(arrays, numbers)
    if not hasattr(jax.sharding, "use_abstract_mesh"):
        raise ValueError("arrayops needs a later JAX for explicit mesh axes; upgrade to JAX 0.9")

    def sharding_of(result: ArraySpec) -> NamedSharding:
        spec, taken = [None] * len(result.shape), set[str]()
        for sharding in shardings:
            for axis, part in enumerate(sharding.spec):
                names = set(part if isinstance(part, tuple) else [part] if part else [])
                if spec[axis] is None and result.shape[axis] != 1 and not names & taken:
                    spec[axis], taken = part, taken | names
        return NamedSharding(mesh, PartitionSpec(*spec))

    with jax.sharding.use_abstract_mesh(mesh):
        out_sharding = [sharding_of(result) for result in results]
        automatic = jax.sharding.auto_axes(function, out_sharding=out_sharding)
        return list(automatic(arrays, numbers))


def varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Mark replicated arrays as varying in `shard_map`, so JAX sums their gradients over shards."""
    axes = [varying_axes(x) for x in arrays]
    every = frozenset().union(*axes)
    return [
        x if own == every else as_varying(x, every - own)
        for x, own in zip(arrays, axes, strict=True)
    ]


def sharded_like(x: Array, like: Array) -> Array:
    sharding = jax.typeof(like).sharding
    is_alike = not sharding.mesh.explicit_axes or jax.typeof(x).sharding == sharding
    return x if is_alike else jax.sharding.reshard(x, sharding)
