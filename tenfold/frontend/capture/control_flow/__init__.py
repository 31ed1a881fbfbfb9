"""Loops and branches, captured into `scf` by running their bodies once, as AutoGraph does.

`syntax/` has turned `while c: ...` into `flow.loop_while(site, test, body)`, with two closures.
To follow that call, read from the top. `capture/fixpoint.py` repeats it until nothing changes.

staging.py  loops.py    what rewritten code calls; whether a loop is unrolled, peeled or compiled
staged_loop.py          emits one loop, and widens its invariant; `counters.py` bounds its ints
iterables.py  iterators.py                what a `for` runs over
lists.py  list_references.py              staged lists: their methods, and their aliases
list_items.py  list_storage.py  list_conversion.py    their types; memory; arrays and results
sequences.py            searches, compares and sorts lists and tuples of run-time numbers
handlers.py             `try`, `with` and `raise`
branches.py  regions.py  raising.py       emit a branch; trace a body; raise from inside one
catching.py  failures.py  predication.py  find a handler; make its errors into control flow
abstract_values.py  numbers.py  containers.py     the lattice of what a variable may hold
mutable_state.py        finds the variables, items and attributes that a body can change
analysis.py             questions about the traced IR, whose answers change the plan
"""
