"""Decides, at the end of a pass over a function, whether another one could do better."""

from __future__ import annotations

from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import Block, OpResult, SSAValue

from tenfold.dialect.control_flow import is_flow, origins_of
from tenfold.dialect.layout import forget_expectations
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.frontend.capture.control_flow.copies import noticed
from tenfold.frontend.capture.control_flow.lists import abstract_item
from tenfold.frontend.capture.control_flow.loops import LARGE_BUDGET, Endless
from tenfold.frontend.capture.control_flow.pruning import Liveness, prune
from tenfold.frontend.capture.control_flow.raising import is_deliberate
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.results import Results
from tenfold.frontend.tracer.trace import Trace
from tenfold.lowering.analysis.aliasing import roots_written_by

# What Python raises when it meets a stand-in where it wanted an int or a string.
_SUSPICIOUS = (TypeError, AttributeError, LookupError)
MAX_TRIPS_WITH_PYTHON_LIST = 16


def revise_after_refusal(flow: Flow) -> None:
    plan, trace = flow.plan, flow.trace
    if plan.has_changed or isinstance(trace.refusal, Endless) or _may_grow(flow):
        return
    if trace.asks_for_class and not plan.keeps_classes:
        plan.keep_classes()
        return
    plan.try_speculating(plan.notes.optionals, str(trace.refusal))
    if plan.has_changed:
        return
    if plan.keeps_orders:  # the function compiled without that
        plan.keep_orders(False)
        return
    if any(plan.budgets.values()):
        plan.give_up_unrolling(plan.budgets)
        return
    plan.unroll(flow.blame.loops_behind(trace.wanted or trace.shown), trace.refusal)
    if not plan.has_changed and flow.refused_in is not None:
        plan.unroll([flow.refused_in], trace.refusal)
    if not plan.has_changed and trace.blames_all_loops:
        plan.unroll((loop.site for loop in flow.blame.loops.values()), trace.refusal)
    if not plan.has_changed:
        plan.speculate(plan.notes.splits)
    if not plan.has_changed:
        plan.give_up_identities()
    if not plan.has_changed and any(plan.lists.values()):
        plan.hidden = trace.refusal
        plan.keep_in_python(plan.lists)


def _may_grow(flow: Flow) -> bool:
    """Let the program fill the list that was resized, unless its loop is short."""
    if (known := flow.lists.get(id(flow.trace.resized))) is None or known[0] in flow.plan.lists:
        return False
    key, now, at_first = known
    loop = next((loop for loop in flow.blame.loops.values() if loop.site is flow.refused_in), None)
    trips = constant_value(loop.inputs[0]) if loop and loop.inputs[0].type == i64 else None
    if trips is not None and int(trips) <= MAX_TRIPS_WITH_PYTHON_LIST:
        return False
    if (item := abstract_item(at_first + now)) is not None:
        flow.plan.grow_in_program(key, item)
    return item is not None


def revise_after_success(flow: Flow, error: Exception | None) -> None:
    """`error` is what the function itself has raised."""
    plan = flow.plan
    if plan.has_changed:
        return
    if error is None:  # such text may be a key, which no lookup would find
        plan.unroll(flow.blame.loops_behind(flow.trace.shown))
    elif isinstance(error, _SUSPICIOUS) and not is_deliberate(error):
        for loop in flow.blame.loops.values():
            flow.suspect(loop.site, LARGE_BUDGET)
    if flow.copies:
        plan.keep_in_python(noticed(flow.copies, flow.trace))
    for site, budget in flow.suspects.items():
        plan.try_unrolling(site, budget)


def settle_shortcuts(flow: Flow, results: Results) -> bool:
    """Whether the program cannot tell which ones the pass has taken. If so, tidy up after them."""
    plan, trace, notes = flow.plan, flow.trace, flow.plan.notes
    is_order_shown = notes.shows_order or any(map(_has_an_order, results.references))
    if notes.mixes_orders and is_order_shown and plan.keeps_orders is None:
        plan.keep_orders(True)
    if notes.copies:
        plan.decide_views(noticed(notes.copies, trace, results.references))
    returned = map(type, filter(results.holds, notes.stand_ins.values()))
    plan.keep_identities(notes.borrowed.intersection(returned))  # the caller could tell
    liveness = Liveness(notes.tags)
    for tag, key, label, kind in notes.unsettled if not plan.has_changed else ():
        if liveness.is_live_slot(tag):
            plan.split_loop(key, label, kind)
    if plan.has_changed:
        return False
    prune(notes.tags, trace.outermost.block)
    forget_expectations(trace.sizes)
    return True


def _has_an_order(result: SSAValue) -> bool:
    """Whether it may be a new array with several axes."""
    assert isinstance(result.type, MemRefType)
    origins = origins_of(root_of(result)) if result.type.get_num_dims() > 1 else ()
    return any(isinstance(origin, OpResult) for origin in origins)


def follow_regions(trace: Trace, results: list[SSAValue]) -> None:
    """Note the arguments that are written through handles, and refuse what has leaked out."""
    block = trace.outermost.block
    if not any(map(is_flow, block.ops)):
        return
    written = {root for op in block.ops for root in roots_written_by(op)}
    origins = set().union(*map(origins_of, written))
    for input in trace.inputs:
        input.is_written |= input.value in origins
    _check_scopes(trace, block, set())
    if any(trace.outermost.home_of(result) is None for result in results):
        trace.refuse_leak()


def _check_scopes(trace: Trace, block: Block, visible: set[SSAValue]) -> None:
    visible = visible | set(block.args)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            trace.refuse_leak()
        for region in op.regions:
            for inner in region.blocks:
                _check_scopes(trace, inner, visible)
        visible.update(op.results)
