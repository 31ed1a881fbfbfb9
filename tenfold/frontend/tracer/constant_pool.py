"""The constant arrays that traces hold. Equal ones are kept once, whichever trace made them."""

from __future__ import annotations

from weakref import WeakValueDictionary

from xdsl.dialects.builtin import BytesAttr, ModuleOp

from tenfold.dialect.tensor.references import DataOp

# Smaller ones weigh less than the trace around them.
MIN_SHARED_BYTES = 1 << 14

_BY_HASH: WeakValueDictionary[int, BytesAttr] = WeakValueDictionary()


def shared_tables(module: ModuleOp) -> list[BytesAttr]:
    """Its large constants, which it now shares. They stay shared while the caller holds them."""
    tables = []
    for op in module.walk():
        if isinstance(op, DataOp) and len(op.content.data) >= MIN_SHARED_BYTES:
            known = _BY_HASH.setdefault(hash(op.content.data), op.content)
            if known == op.content:
                op.content = known
            tables.append(op.content)
    return tables
