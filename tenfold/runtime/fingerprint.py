"""The disk cache's keys. Each covers all that the machine code may depend on."""

from __future__ import annotations

import hashlib
import json
import mmap
import sys
from dataclasses import asdict
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

import llvmlite
import ml_dtypes
import numpy as np
from llvmlite import binding as llvm

from tenfold.llvm.machine import Machine


def source_digest(folder: Traversable) -> str:
    """A hash of the files' contents. Images erase their times, and a reinstall changes them."""
    digest = hashlib.sha256()
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        stem, _, suffix = item.name.partition(".")
        if stem.isidentifier() and suffix in ("py", "pyc"):
            digest.update(item.name.encode() + hashlib.sha256(item.read_bytes()).digest())
        elif stem.isidentifier() and stem != "__pycache__" and item.is_dir():
            digest.update(item.name.encode() + source_digest(item).encode())
    return digest.hexdigest()


# Read as the compiler is imported, since an upgrade may replace the files while this process runs.
_SOURCE = source_digest(resources.files("tenfold"))


@cache
def _surroundings() -> list[object]:
    """The versions that code depends on. It knows the layouts of objects, and a page's size."""
    return [
        *(llvmlite.__version__, llvm.llvm_version_info),
        ml_dtypes.__version__,  # its rounding is followed
        *(np.__version__, sys.version, sys.abiflags, sys.platform, mmap.PAGESIZE),
    ]


def key_for(machine: Machine, *texts: str) -> str:
    """A hash of the texts, the machine, tenfold's source and the packages that code depends on."""
    parts = [_SOURCE, _surroundings(), asdict(machine), texts]
    return hashlib.sha256(json.dumps(parts, default=sorted).encode()).hexdigest()
