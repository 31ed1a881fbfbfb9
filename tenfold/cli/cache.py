"""`tenfold cache`: show the disk cache, or clear it."""

from __future__ import annotations

import argparse
import os

from tenfold.runtime.disk_cache import MEGABYTE, DiskCache, File


def _entry_count(files: list[File]) -> int:
    return sum(not file.is_temporary for file in files)


def _megabytes(files: list[File]) -> str:
    return f"{sum(file.size for file in files) / MEGABYTE:.2f} MB"


def show(cache: DiskCache) -> None:
    files = cache.files()
    problem = (
        cache.problem() if cache.bound else "TENFOLD_CACHE_MB is 0, or there is no home folder"
    )
    is_locked = cache.folder.is_dir() and not os.access(cache.folder, os.W_OK)
    facts = {
        "folder": cache.folder,
        "state": f"off: {problem}" if problem else "read-only" if is_locked else "on",
        "entries": _entry_count(files),
        "size": f"{_megabytes(files)} of {round(cache.bound / MEGABYTE, 2):g} MB",
    }
    for name, value in facts.items():
        print(f"{name:10} {value}")


def clear(cache: DiskCache) -> None:
    files = cache.clear()
    print(f"removed {_entry_count(files)} entries ({_megabytes(files)}) from {cache.folder}")


def _start(options: argparse.Namespace) -> None:
    (clear if options.clear or options.action else show)(DiskCache.from_environment())


def add_command(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("cache", help="show or clear the disk cache")
    command.add_argument("action", nargs="?", choices=["clear"], help="the same as --clear")
    command.add_argument("--clear", action="store_true", help="remove every entry")
    command.set_defaults(start=_start)
