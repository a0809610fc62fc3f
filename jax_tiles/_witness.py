"""An identity that ties an unused value to a result, so that JAX keeps the code that computes it.

The derivative of a `jit`, `scan` or `remat` loses its dead code before `checkify` sees it. XLA,
which finds no use of the witness, still removes it.
"""

from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_tie = Primitive("witness")


def tie(results: Any, witness: jax.Array) -> Any:
    """`results`, a pytree of arrays, unchanged."""
    return jax.tree.map(lambda result: _tie.bind(result, witness), results)


def _first(result: Any, witness: Any) -> Any:
    return result


_tie.def_impl(_first)
_tie.def_abstract_eval(_first)
mlir.register_lowering(_tie, lambda ctx, result, witness: [result])
ad.primitive_jvps[_tie] = lambda primals, tangents: (_tie.bind(*primals), tangents[0])
ad.primitive_transposes[_tie] = lambda ct, result, witness: [ct, None]
batching.fancy_primitive_batchers[_tie] = lambda axis, arrays, dims: (_tie.bind(*arrays), dims[0])
