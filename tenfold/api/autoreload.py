"""Lets IPython's `%autoreload` update compiled functions in place, as it does plain ones."""

import sys
from types import FunctionType
from typing import Any

from tenfold.frontend.interface import Compiled


def register() -> None:
    """Add a rule to the extension, if it is loaded. A reload decorates before it updates."""
    rules = getattr(_extension(), "UPDATE_RULES", None)
    if rules is not None and (rule := (_applies, _update)) not in rules:
        rules.append(rule)


def _extension() -> Any:
    return sys.modules.get("IPython.extensions.autoreload")


def _applies(old: Any, new: Any) -> bool:
    """Whether the rule applies. The edit may also have added the decorator, or removed it."""
    kinds = FunctionType, Compiled
    return isinstance(old, kinds) and isinstance(new, kinds)


def _update(old: Any, new: Any) -> None:
    if type(old) is FunctionType:
        _extension().update_generic(old, new.__wrapped__)
    elif type(new) is FunctionType:
        old.__wrapped__ = new
    else:
        vars(old).update(vars(new))
        old._start(new._device, new._kept)
