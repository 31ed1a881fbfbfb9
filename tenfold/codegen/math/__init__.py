"""Real functions on float32 and float64 scalars and vectors, emitted inline as plain arithmetic.

Nothing here calls a C library, and a lane's result never depends on the other lanes.
docs/math.md has the methods and the measured errors.
"""

import importlib
import pkgutil
from collections.abc import Callable

from tenfold.dialect.primitives import PRIMITIVES
from tenfold.llvm.values import Value

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]

# A function that is named after a primitive is that primitive's code. `pairs` only has helpers.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    name: function
    for module in _MODULES
    if not module.__name__.endswith(".pairs")
    for name, function in vars(module).items()
    if name in PRIMITIVES and getattr(function, "__module__", None) == module.__name__
}
