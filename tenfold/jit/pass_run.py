"""Applies passes to a module, verifying and dumping it on the way."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialect.module import entry_of, new_context, to_text
from tenfold.errors import TenfoldError

_CONTEXT = new_context()
_COMPILATIONS = itertools.count(1)


class PassRun:
    """One module on its way through passes. It is written out after each if TENFOLD_DUMP is set."""

    def __init__(self, module: ModuleOp, *, verify: bool) -> None:
        self.module, self._verify, self._steps = module, verify, itertools.count()
        self._folder: Path | None = None
        if root := os.environ.get("TENFOLD_DUMP"):
            name = entry_of(module).sym_name.data
            self._folder = Path(root, f"{name}-{os.getpid()}-{next(_COMPILATIONS)}")
        self._record("input")

    @property
    def dumps(self) -> bool:
        return self._folder is not None

    def apply(self, passes: Iterable[ModulePass]) -> None:
        for step in passes:
            step.apply(_CONTEXT, self.module)
            self._record(step.name)

    def _record(self, name: str) -> None:
        if self.dumps:
            self.dump(f"{name}.mlir", to_text(self.module))
        if self._verify or self.dumps:
            self.module.verify()

    def dump(self, name: str, text: str) -> None:
        assert self._folder is not None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{next(self._steps):02}-{name}").write_text(text, encoding="utf-8")
        except OSError as error:
            raise TenfoldError(f"TENFOLD_DUMP must name a writable folder: {error}") from None
