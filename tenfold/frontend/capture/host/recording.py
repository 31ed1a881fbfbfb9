"""The lines with which a site enters its call in the journal, or replays it from there.

if journal.pending and journal.seek(event): v = run.replay(event, w0)
else:
 try: v = fn(w0)
 except BaseException as error: journal.record(event, None, error, (w0,), ()); raise
 else: journal.record(event, v, None, (w0,), ())
"""

from tenfold.frontend.capture.host import effects
from tenfold.frontend.capture.host.boxing import Boxing
from tenfold.frontend.capture.host.journal import Event
from tenfold.frontend.capture.host.sites import ForRestart, IfLearning, indented
from tenfold.frontend.capture.host.snapshots import GENERATORS, Remade
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.tracer.objects import TracedObject


def recorded(making: list[str], event: Event, boxing: Boxing, *, may_replay: bool) -> list[str]:
    """These lines, around those that leave the call's result in `v`. This completes the event."""
    operands, outside = _changeable(event, boxing) if event.is_opaque else ([], [])
    arrays = {*boxing.exposed, *(name for name in boxing.written if type(name) is not TracedObject)}
    event.has_objects = not arrays.issuperset(operands)
    event.positions = tuple(n for n, name in enumerate(operands + outside) if name in arrays)

    name, lines = boxing.constant(event), list[str]()
    own, others = ("".join(f"{each}, " for each in names) for names in (operands, outside))
    record = f"journal.record_result({name}, v)"
    if own or others or event.copies_arrays:
        record = f"journal.record({name}, v, None, ({own}), ({others}), old)"
        snapshot = f"old = journal.snapshot({name}, ({own}), ({others}))"
        lines = [ForRestart("old = ()"), IfLearning(snapshot)]
    lines += [
        "try:",
        *indented(making),
        "except BaseException as error:",
        ForRestart(f" journal.record({name}, None, error, ({own}), ({others}))"),
        " raise",
        ForRestart(f"else: {record}"),
    ]
    replay = f"if journal.pending and journal.seek({name}): v = run.replay({name}, {own})"
    return [replay, "else:", *indented(lines)] if may_replay else lines


def _changeable(event: Event, boxing: Boxing) -> tuple[list[str], list[str]]:
    """What an opaque call may change: the operands that each run makes anew, and outside state."""
    operands, outside = [], [*boxing.exposed, *boxing.containers]
    for value in boxing.written:
        if type(value) is not TracedObject:
            operands.append(str(value))
        elif event.is_optional:  # it only asks a question
            continue
        elif value.source:
            outside += [value.name] * effects.is_instance(value, GENERATORS)
        elif value.cls and kinds.is_plain_record(value.cls):
            operands.append(f"{boxing.constant(Remade)}({value.name})")
        else:
            operands.append(value.name)
    return operands, outside
