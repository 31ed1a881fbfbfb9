"""The thread pool, generated as LLVM IR so that installing tenfold needs no C compiler.

A job is a task and a number of tiles. Each thread has a share of the tiles, so that it meets
the same data on every call, and claims them from an atomic counter, in runs that shrink to single
tiles (guided self-scheduling); then it steals from the others' shares. The caller works too, and
waits only for tiles that have been claimed, so a worker that is asleep or has no core delays
nobody.

Between another library's operations, its OpenMP threads spin on the cores for milliseconds. So a
program that runs there has those threads do the work, in place of the pool's own.
"""

import sys

from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item, smaller
from tenfold.llvm.types import I32, I64, POINTER, Type
from tenfold.runtime.cpu.machine import CpuMachine

RUN_TILES, RESET_THREADS = "tenfold_run_tiles", "tenfold_reset_threads"
RUN_ON_OPENMP, SET_OPENMP = "tenfold_run_tiles_on_openmp", "tenfold_set_openmp"
# The functions that `SET_OPENMP` takes.
OPENMP_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num")

MAX_THREADS = 256
# Pauses before a waiting thread gives up its core: a few hundred microseconds.
SPINS, SPINS_PER_YIELD = 8192, 64

# A claim takes a part of what is left of a share. One for each tile is too many: with some layouts
# of the pool's cache lines, that cost a third of the time on a Zen 5.
CLAIM_DIVISOR, MAX_CLAIM = 4, 16

AFFINITY_BYTES = 128  # of a cpu_set_t
_LINE = 128  # bytes; room for a pthread mutex or condition, and no two fields share a cache line
_FIELDS = (
    *("threads", "follows_affinity", "unbinds", "cores", "bound_to", "started"),
    *("busy", "job", "done", "generation", "sleepers", "mutex", "wake", "openmp"),
)


class _Pool:
    """The pool's state, as seen from one function."""

    def __init__(self, function: Function) -> None:
        self.function, self._state = function, function.symbol("thread_pool")
        self.threads, self.started = self._field("threads"), self._field("started")
        self.follows_affinity = self._field("follows_affinity")
        # If `unbinds`, OpenMP has pinned the caller, and the workers move to `cores`.
        self.unbinds, self.cores = self._field("unbinds"), self._field("cores").address
        self.bound_to = self._field("bound_to").address
        self.busy, self.done = self._field("busy"), self._field("done")
        self.generation, self.sleepers = self._field("generation"), self._field("sleepers")
        self.mutex, self.wake = self._field("mutex").address, self._field("wake").address
        self.task = self._field("job", POINTER)
        self.captured = item(self.task.address, 1, POINTER)
        self.run_team = self._field("openmp", POINTER)
        self.team_member = item(self.run_team.address, 1, POINTER)

    def _field(self, name: str, type: Type = I64) -> LValue:
        return LValue(advance(self._state, _LINE * _FIELDS.index(name)), type)

    def share(self, thread: Value) -> tuple[LValue, LValue]:
        """How many tiles are left in a thread's share, and the tile at which it ends."""
        line = advance(self._state, (thread + len(_FIELDS)) * _LINE)
        return item(line, 0), item(line, 1)

    def libc(self, name: str, *arguments: Value | int) -> Value:
        return self.function.call(name, I32, *arguments)


def add_thread_pool(module: Module, machine: CpuMachine) -> None:
    size = _LINE * (len(_FIELDS) + MAX_THREADS)
    state = f"internal global [{size} x i8] zeroinitializer, align {_LINE}"
    module.add_global("thread_pool", state)
    _add_reset(module.define(RESET_THREADS, None, [I64, I64, POINTER], exported=True), size)
    _add_work(module.define("work", None, [I64], attributes="noinline"), machine)
    _add_worker(module.define("worker", POINTER, [POINTER]), machine)
    job = [POINTER, POINTER, I64]
    _add_run(module.define(RUN_TILES, None, job, exported=True), machine)
    _add_openmp(module, module.define(RUN_ON_OPENMP, None, job, exported=True), machine)


def _pause(function: Function, machine: CpuMachine) -> None:
    if machine.architecture == "x86_64":
        function.call_void("llvm.x86.sse2.pause")
    elif machine.architecture == "aarch64":
        function.call_void("llvm.aarch64.hint", function.constant(I32, 1))  # yield


def _finish_stores(function: Function, machine: CpuMachine) -> None:
    """A fence for non-temporal stores, which on x86 are ordered by nothing else."""
    if machine.architecture == "x86_64":
        function.call_void("llvm.x86.sse.sfence")


def _add_reset(function: Function, size: int) -> None:
    """Start with no workers: once at first, and again in a forked child, which has none.

    It takes the number of threads, whether to follow the caller's affinity, and null or else two
    masks: the workers' cores, and the affinity that is not to be followed.
    """
    pool, null = _Pool(function), function.constant(POINTER, 0)
    function.call(
        "memset", POINTER, function.symbol("thread_pool"), function.constant(I32, 0), size
    )
    pool.libc("pthread_mutex_init", pool.mutex, null)
    pool.libc("pthread_cond_init", pool.wake, null)
    pool.threads.set(function.parameters[0])
    pool.follows_affinity.set(function.parameters[1])
    with function.when((masks := function.parameters[2]) != 0):
        pool.unbinds.set(1)
        for number, field in enumerate((pool.cores, pool.bound_to)):
            mask = advance(masks, number * AFFINITY_BYTES)
            function.call("memcpy", POINTER, field, mask, AFFINITY_BYTES)


def _fit_affinity(pool: _Pool) -> None:
    """Use no more threads than the caller has cores.

    This waits for the first job, because a forked worker pins itself only after the fork.
    """
    function, mask = pool.function, pool.function.stack_array(I64, AFFINITY_BYTES // 8)
    with function.when(pool.follows_affinity.get() != 0):
        pool.follows_affinity.set(0)
        this_thread = function.constant(I32, 0)
        with function.when(pool.libc("sched_getaffinity", this_thread, AFFINITY_BYTES, mask) == 0):
            cores = pool.libc("__sched_cpucount", AFFINITY_BYTES, mask).to(I64)
            has_moved = pool.libc("memcmp", mask, pool.bound_to, AFFINITY_BYTES) != 0
            with function.when(has_moved):
                pool.unbinds.set(0)
                with function.when(cores < pool.threads.get()):
                    pool.threads.set(cores)


def _add_work(function: Function, machine: CpuMachine) -> None:
    pool, (me,) = _Pool(function), function.parameters
    threads = pool.threads.get()
    finished = function.variable(function.constant(I64, 0))
    with function.count(me, me + threads) as thread:
        left, end = pool.share(thread % threads)
        with function.loop() as exit_if:
            exit_if((seen := left.atomic_get()) <= 0)
            wanted = smaller((seen + CLAIM_DIVISOR - 1) / CLAIM_DIVISOR, MAX_CLAIM)
            exit_if((ticket := left.atomic_update("sub", wanted)) <= 0)
            # Read the job only now: it cannot end, and so cannot change, while a tile is claimed.
            task, captured, first = pool.task.get(), pool.captured.get(), end.get() - ticket
            claimed = smaller(wanted, ticket)
            with function.count(first, first + claimed) as tile:
                function.call_void(task, captured, tile)
            finished.set(finished.get() + claimed)
    with function.when(finished.get() > 0):
        _finish_stores(function, machine)
        pool.done.atomic_update("add", finished.get())


def _add_worker(function: Function, machine: CpuMachine) -> None:
    pool, me = _Pool(function), function.parameters[0].to(I64)
    if sys.platform == "linux":
        with function.when(pool.unbinds.get() != 0):
            pool.libc("sched_setaffinity", function.constant(I32, 0), AFFINITY_BYTES, pool.cores)
    with function.loop():
        seen = pool.generation.atomic_get()
        function.call_void("work", me)
        spins = function.variable(function.constant(I64, 0))
        with function.loop() as exit_if:
            exit_if(pool.generation.atomic_get() != seen)
            _pause(function, machine)
            spins.set(spins.get() + 1)
            # On a core that another thread wants, leave it here and not in the middle of a tile.
            with function.when(spins.get() % SPINS_PER_YIELD == 0):
                pool.libc("sched_yield")
            with function.when(spins.get() > SPINS):
                _sleep_through(pool, seen)


def _sleep_through(pool: _Pool, generation: Value) -> None:
    pool.libc("pthread_mutex_lock", pool.mutex)
    pool.sleepers.atomic_update("add", 1)
    with pool.function.loop() as exit_if:
        exit_if(pool.generation.atomic_get() != generation)
        pool.libc("pthread_cond_wait", pool.wake, pool.mutex)
    pool.sleepers.atomic_update("sub", 1)
    pool.libc("pthread_mutex_unlock", pool.mutex)


def _share_out(function: Function, machine: CpuMachine) -> _Pool:
    """Take the pool, and give each thread its share; or else run the job here, and leave."""
    pool, (task, captured, tiles) = _Pool(function), function.parameters
    alone = function.variable((tiles < 2) | (pool.threads.get() == 1))
    with function.when(~alone.get()):  # the pool runs one job; a second caller does its own
        alone.set(pool.busy.atomic_update("xchg", 1) != 0)
    with function.when(alone.get()):
        with function.count(0, tiles) as tile:
            function.call_void(task, captured, tile)
        with function.when(tiles > 1):  # one tile is too small for such stores
            _finish_stores(function, machine)
        function.ret()

    if sys.platform == "linux":
        _fit_affinity(pool)
    threads = pool.threads.get()
    pool.task.set(task)
    pool.captured.set(captured)
    pool.done.atomic_set(0)
    with function.count(0, threads) as thread:
        left, end = pool.share(thread)
        first, last = ((tiles * n + threads - 1) / threads for n in (thread, thread + 1))
        end.set(last)
        left.atomic_set(last - first)
    return pool


def _add_run(function: Function, machine: CpuMachine) -> None:
    pool, tiles = _share_out(function, machine), function.parameters[-1]
    pool.generation.atomic_update("add", 1)
    _start_workers(pool)
    with function.when(pool.sleepers.atomic_get() > 0):
        pool.libc("pthread_mutex_lock", pool.mutex)
        pool.libc("pthread_mutex_unlock", pool.mutex)  # a worker on its way to sleep has arrived
        pool.libc("pthread_cond_broadcast", pool.wake)

    function.call_void("work", 0)
    _await_tiles(pool, tiles, machine)


def _await_tiles(pool: _Pool, tiles: Value, machine: CpuMachine) -> None:
    function = pool.function
    spins = function.variable(function.constant(I64, 0))
    with function.loop() as exit_if:
        exit_if(pool.done.atomic_get() == tiles)
        _pause(function, machine)
        spins.set(spins.get() + 1)
        with function.when(spins.get() > SPINS):
            pool.libc("sched_yield")
    pool.busy.atomic_set(0)


def _add_openmp(module: Module, function: Function, machine: CpuMachine) -> None:
    setter = module.define(SET_OPENMP, None, [POINTER, POINTER], exported=True)
    pool = _Pool(setter)
    pool.run_team.set(setter.parameters[0])
    pool.team_member.set(setter.parameters[1])

    member = module.define("team_member", None, [POINTER])
    pool = _Pool(member)
    me = member.call(pool.team_member.get(), I32).to(I64)
    with member.when(me < pool.threads.get()):
        member.call_void("work", me)

    run_team = _Pool(function).run_team.get()
    with function.when(run_team == 0):  # as in a forked child, where OpenMP would hang
        function.call_void(RUN_TILES, *function.parameters)
        function.ret()
    pool, default = _share_out(function, machine), function.constant(I32, 0)
    function.call_void(run_team, function.symbol("team_member"), run_team.like(0), default, default)
    _await_tiles(pool, function.parameters[-1], machine)


def _start_workers(pool: _Pool) -> None:
    """A worker that fails to start costs speed only: the others take its share."""
    function = pool.function
    handle, null = function.stack_array(I64, 1), function.constant(POINTER, 0)
    with function.count(pool.started.get() + 1, pool.threads.get()) as thread:
        pool.libc("pthread_create", handle, null, function.symbol("worker"), thread.to(POINTER))
        pool.started.set(thread)
