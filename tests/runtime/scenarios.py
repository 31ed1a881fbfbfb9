"""Programs that need a process of their own. `python scenarios.py NAME` runs one."""

import atexit
import faulthandler
import logging
import multiprocessing
import os
import queue
import re
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np

LAST_WORDS = []
atexit.register(lambda: [say() for say in LAST_WORDS])  # so it runs after tenfold's own handler

import tenfold  # noqa: E402

X = np.linspace(0, 1, 300_000)


@tenfold.compile
def doubled(x):
    return x * 2


def relax(x, steps):
    for _ in range(steps[0]):
        x = np.sort(x * 0.5 + 1)
    return x


def compile_anew():
    assert np.array_equal(tenfold.compile(lambda x: x + 1)(X), X + 1)


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            threading.Timer(60, os._exit, [2]).start()
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def keep_doing(work):
    """On a daemon thread, which has done it once when this returns."""
    has_run = threading.Event()

    def run():
        while True:
            work()
            has_run.set()

    threading.Thread(target=run, daemon=True).start()
    has_run.wait()


def hold_briefly(lock):
    """On another thread, which has the lock when this returns."""
    has_it = threading.Event()

    def hold():
        with lock:
            has_it.set()
            time.sleep(0.1)
            logging.getLogger("made.now")

    threading.Thread(target=hold).start()
    has_it.wait()


def use_everything():
    assert np.array_equal(doubled(X), X * 2)
    compile_anew()


def fork():
    from tenfold.lock import COMPILING

    threading.Thread(target=doubled.lower, args=[X]).start()
    time.sleep(0.05)  # it is now importing the compiler
    in_child(use_everything)
    use_everything()
    in_child(lambda: [use_everything(), in_child(use_everything)])
    for lock in (COMPILING, sys.modules["llvmlite.binding.ffi"].lib._lock):
        hold_briefly(lock)
        in_child(compile_anew)
    for work in (lambda: doubled(X), lambda: doubled(X), compile_anew):
        keep_doing(work)
    for _ in range(5):
        in_child(use_everything)
    print("forked")


def spawn():
    expected = doubled(X)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(np.array_equal(pool.apply(doubled, [X]), expected))


class Late:
    """It dies as the interpreter takes its modules apart."""

    def __init__(self):
        self.x, self.function, self.write = doubled(X), doubled, os.write
        self.refusal = tenfold.TenfoldError

    def __del__(self):
        self.write(1, b"late %d\n" % self.function(self.x)[-1])
        try:
            self.function(self.x[:5])
        except self.refusal as error:
            self.write(1, str(error).encode())


def exit_while_busy():
    sys.modules["late"] = Late()  # a global would live on in the daemon threads' frames
    jobs, relaxed = queue.Queue(), tenfold.compile(relax)
    keep_doing(lambda: doubled(X))
    keep_doing(compile_anew)
    relaxed(X, np.array([1]))
    for work in (lambda: relaxed(X, np.array([10**9])), lambda: [jobs.get()(), jobs.task_done()]):
        threading.Thread(target=work, daemon=True).start()
    LAST_WORDS.append(lambda: [jobs.put(compile_anew), jobs.join(), print("joined", flush=True)])


def first_call_at_exit():
    LAST_WORDS.append(lambda: print(doubled(X)[-1]))


def idle():
    others = set(os.listdir("/proc/self/task"))
    doubled(X)
    workers = set(os.listdir("/proc/self/task")) - others
    print(len(workers), "workers")

    def once_asleep():
        """How often each worker has left its core."""
        while True:
            texts = [Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers]
            if all("S (sleeping)" in text for text in texts):
                return [re.findall(r"ctxt_switches:.*", text) for text in texts]
            time.sleep(0.05)

    before = once_asleep()
    time.sleep(0.5)
    print("never scheduled" if once_asleep() == before else "polling")
    doubled(X)
    print("woken" if once_asleep() != before else "left asleep")


if __name__ == "__main__":
    faulthandler.enable()
    globals()[sys.argv[1]]()
