"""Host calls: what the program leaves to Python, to be done in order on every call.

operations.py    `Host`: what is done to run-time objects, and the calls that fall back to Python
stores.py        writes stored state back: at the end, or after a failure
watching.py      notices state that a callback changes; `reachable.py` says what it can reach
calls.py         traces one call; start here. `effects.py` says what a callee may do
draws.py         random draws, native or reparameterized; `draw_results.py` declares their results
boxing.py        the Python that makes real values of a call's traced operands
unboxing.py      the Python that checks its result, and the traced value for that
recording.py     the Python that enters it in the journal, if it cannot be undone
sites.py         collects those pieces of Python into the entry, and emits the ops
runs.py          one run of such a program, and how it restarts after a wrong prediction
journal.py       the calls that a restart replays; `borrowing.py` spares it copies
predictions.py   the types that results have been seen to have
holders.py       whether Python keeps an array that it has given
snapshots.py     saves and restores what a call may change
"""
