"""How many cores this process may use, given its CPU affinity and its container's quota."""

import contextlib
import ctypes
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OPENMP_RUNTIME = re.compile(r"/.*/lib[gi]?omp\d*(-\w+)?\.so[.\d]*$")


def usable_cores(root: Path = Path("/")) -> int:
    """`root` is where /proc and the cgroup mounts are found. Part of a core counts as one."""
    cores = len(affinity()) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(math.ceil(min([cores or 1, *map(_quota, _groups(root))])), 1)


def openmp_binds_threads() -> bool:
    """Whether loading a library such as PyTorch pins the main thread, and all that it starts."""
    if not hasattr(os, "sched_getaffinity"):
        return False
    if (setting := os.environ.get("OMP_PROC_BIND", "").strip().lower()) == "false":
        return False
    return any([setting, *map(os.environ.get, ("OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"))])


def affinity() -> set[int]:
    """This thread's cores; or, if OpenMP has bound it to one of its places, those of them all."""
    cores = os.sched_getaffinity(0)
    if openmp_binds_threads() and len(cores) < (os.cpu_count() or 1):
        matches = map(_OPENMP_RUNTIME.search, _lines(Path("/proc/self/maps")))
        for file in {match[0] for match in matches if match}:
            if cores in (places := _places(file)):
                return cores.union(*places)
    return cores


def _places(file: str) -> list[set[int]]:
    """A loaded OpenMP runtime's places, which it took from the affinity that it found."""
    places = []
    with contextlib.suppress(OSError, AttributeError):  # the file is gone, or predates OpenMP 4.5
        openmp = ctypes.CDLL(file, os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places()):
            cores = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, cores)
            places.append(set(cores))
    return places


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _groups(root: Path) -> Iterator[Path]:
    """The folders of the process's groups, and of their parents, as far as they are mounted."""
    members = [line.split(":", 2) for line in _lines(root / "proc/self/cgroup")]
    # Version 2 has one hierarchy, with no names. Version 1 has one for each set of controllers.
    paths = {name: m[2] for m in members if len(m) == 3 for name in m[1].split(",")}
    for line in _lines(root / "proc/self/mountinfo"):
        match [part.split() for part in line.split(" - ")]:
            case [[_, _, _, top, mount, *_], ["cgroup2", *_]]:
                path = paths.get("")
            case [[_, _, _, top, mount, *_], ["cgroup", _, names]] if "cpu" in names.split(","):
                path = paths.get("cpu")
            case _:
                continue
        # A container may see only its own group mounted, under a path that names the host's.
        group = PurePosixPath(path or top)
        inside = group.is_relative_to(top) and ".." not in group.parts
        below = group.relative_to(top) if inside else PurePosixPath()
        yield from (root / mount.lstrip("/") / part for part in (below, *below.parents))


def _quota(group: Path) -> float:
    """A cgroup's quota, in cores. With none, version 2 says "max" and version 1 says -1."""
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    match [word for name in files for line in _lines(group / name) for word in line.split()]:
        case [time, period] if time.isdecimal() and period.isdecimal() and int(period):
            return int(time) / int(period)
        case _:
            return math.inf
