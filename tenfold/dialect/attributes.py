"""Marks: the typed attributes in which passes leave facts and decisions for later passes.

    scf.for %i = ... {
      ...
    } {iterator = #tenfold.reduction<add>, vector = #tenfold.width<32, 8>}

Each mark goes under a fixed key, so marks that exclude each other share one. `iterator` says what
a loop means, `strategy` what a device has chosen to do with it, and `vector` and `threads` how it
is mapped to the machine. The other keys hold facts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    dataclass_transform,
    get_args,
    get_type_hints,
)

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, ParametrizedAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.control_flow import is_user_control_flow, yielded_by
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp
from tenfold.dialect.tensor.reductions import verify_combiners

MARKS: list[type[Mark]] = []

Count = Annotated[int, range(1, 1025)]
PowerOfTwo = Annotated[int, tuple(1 << bits for bits in range(11))]
SplitKind = Literal[
    "rows", "columns", "contraction", "interleaved", "search", "sweeps", "terms", "tiles"
]
GroupLayout = Literal["adjacent", "interleaved", "alone"]
AttentionRole = Literal["batch", "rows", "maximum", "dot", "total", "weights", "columns", "mixed"]


def _is_loop(op: Operation) -> bool:
    return isinstance(op, scf.ForOp) and not is_user_control_flow(op)


# Where a mark may stand. A kernel's mark passes to its outermost loop, unless it says otherwise.
_SITES: dict[str, Callable[[Operation], bool]] = {
    "a loop": _is_loop,
    "a loop with no results": lambda op: _is_loop(op) and not op.results,
    "a kernel": lambda op: isinstance(op, KernelOp),
    "a kernel or a loop": lambda op: isinstance(op, KernelOp) or _is_loop(op),
    "a reduction": lambda op: (isinstance(op, KernelOp) or _is_loop(op)) and bool(op.results),
    "a kernel or a view": lambda op: isinstance(op, KernelOp | memref.ReinterpretCastOp),
    "a view": lambda op: isinstance(op, memref.ReinterpretCastOp),
    "a contraction": lambda op: isinstance(op, ContractOp),
    "a loop of the program": lambda op: is_user_control_flow(op) and not isinstance(op, scf.IfOp),
    "an scf.while": lambda op: isinstance(op, scf.WhileOp),
    "a function": lambda op: isinstance(op, FuncOp),
}


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Mark(ParametrizedAttribute):
    """The base of marks. A subclass is a record, whose annotations give the values it may hold."""

    KEY: ClassVar[str]
    SITE: ClassVar[str]

    def __init_subclass__(cls, name: str = "", key: str = "", on: str = "") -> None:
        dataclass(frozen=True)(cls)
        if name:
            cls.name, cls.KEY, cls.SITE = f"tenfold.{name}", key, on
            MARKS.append(cls)

    def mark(self, op: Operation) -> None:
        """Put the mark on an op, in place of any other with its key."""
        op.attributes[self.KEY] = self

    @classmethod
    def of(cls, op: Operation | Block) -> Self | None:
        found = None if isinstance(op, Block) else op.attributes.get(cls.KEY)
        return found if type(found) is cls else None

    @classmethod
    def is_on(cls, op: Operation | Block) -> bool:
        return cls.of(op) is not None

    @classmethod
    def take_from(cls, op: Operation) -> Self | None:
        """Remove the mark from an op, if it is there, and give it."""
        if (found := cls.of(op)) is not None:
            del op.attributes[cls.KEY]
        return found

    def verify_on(self, op: Operation) -> None:
        if not _SITES[self.SITE](op):
            raise VerifyException(f"{self} belongs on {self.SITE}, and not on this {op.name}")

    def _verify(self) -> None:
        """Leave it to `new`, so that only marks from text pay for their verification."""

    @property
    def parameters(self) -> tuple[Attribute, ...]:
        return ()  # the fields are plain numbers and words

    def words(self) -> Sequence[object]:
        """What is printed between the brackets. A field with its default value is left out."""
        return [value for f in fields(self) if (value := getattr(self, f.name)) != f.default]

    def print_parameters(self, printer: Printer) -> None:
        if words := self.words():
            printer.print_string(f"<{', '.join(map(str, words))}>")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Any:
        def word() -> str | int:
            return parser.parse_optional_identifier() or parser.parse_integer(allow_boolean=False)

        return parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, word) or []

    @classmethod
    def new(cls, params: Any) -> Self:
        """The mark with these parsed words, which are checked against the fields."""
        hints, own = get_type_hints(cls, include_extras=True), fields(cls)
        for value, each in zip(params, own, strict=False):
            allowed: Any = get_args(hints[each.name])
            kind, allowed = allowed if allowed[0] is int else (str, allowed)
            if not (isinstance(value, kind) and value in allowed):
                raise VerifyException(f"the {each.name} of #{cls.name} must be in {allowed}")
        try:
            return cls(*params)
        except TypeError:
            names = ", ".join(each.name for each in own)
            raise VerifyException(f"#{cls.name} takes {names or 'no parameters'}") from None


def verify_marks(op: Operation) -> None:
    """Check that each of an op's marks is in its place. xDSL verifies an attribute only alone."""
    for key, value in op.attributes.items():
        if isinstance(value, Mark):
            if key != value.KEY:
                raise VerifyException(f"{value} goes under the key `{value.KEY}`, not `{key}`")
            value.verify_on(op)
        elif any(key == mark.KEY for mark in MARKS):
            raise VerifyException(f"`{key}` must be one of tenfold's marks, but is {value}")


# What a loop means. One with none of these runs in order.


class Parallel(Mark, name="parallel", key="iterator", on="a loop with no results"):
    """The iterations may run in any order, or at once."""


class _Combining(Mark):
    """The base of the iterators that name a combiner for each loop-carried value."""

    combiners: tuple[str, ...]

    def words(self) -> Sequence[object]:
        return self.combiners

    @classmethod
    def new(cls, params: Any) -> Self:
        return cls(tuple(params))

    def verify_on(self, op: Operation) -> None:
        super().verify_on(op)
        if not op.results or len(self.combiners) != len(op.results):
            raise VerifyException(f"{self} must name a combiner for each of the loop's results")
        verify_combiners(self.combiners, op.result_types)


class Reduction(_Combining, name="reduction", key="iterator", on="a loop"):
    """Each carried value is combined with one term in each iteration, in any order.

    It starts at the identity of its combiner.
    """


class Scan(_Combining, name="scan", key="iterator", on="a loop"):
    """Each carried value is a running total, which the body uses once it has added its term."""

    def verify_on(self, op: Operation) -> None:
        super().verify_on(op)
        block = op.regions[0].block
        for name, total, new in zip(self.combiners, block.args[1:], yielded_by(block), strict=True):
            update = total.get_user_of_unique_use()
            is_update = update is not None and update is new.owner and update.operands[0] is total
            if not (update and is_update and getattr(primitive_of(update), "name", "") == name):
                raise VerifyException(f"a scan must yield {name}(total, term) for each total")


class Independent(Mark, name="independent", key="iterator", on="a loop of the program"):
    """No iteration of the user's `for` loop touches what another one stores."""


# What a device's strategy has chosen.


class Serial(Mark, name="serial", key="strategy", on="a kernel or a loop"):
    """One thread runs the kernel, which is in a loop, and too small to be worth more."""


class Short(Mark, name="short", key="strategy", on="a reduction"):
    """The reduction has at most a few terms, although their number is not built into the code."""


class Split(Mark, name="split", key="strategy", on="a reduction"):
    """The reduction leaves its kernel by loop fission, and is cut into blocks for threads."""

    kind: SplitKind


class OverBlocks(Mark, name="over_blocks", key="strategy", on="a reduction"):
    """The reduction combines the blocks of a split one: little work, which gets little code."""


class PerWarp(Mark, name="per_warp", key="strategy", on="a reduction"):
    """Each warp of a persistent kernel runs the whole reduction, which then takes no barrier."""


class PerThread(Mark, name="per_thread", key="strategy", on="a reduction"):
    """One thread of a GPU runs the whole reduction, for this many adjacent points at once."""

    points: PowerOfTwo


class LookBack(Mark, name="look_back", key="strategy", on="a kernel or a loop"):
    """The scan is cut into tiles, in each of which a thread takes this many elements."""

    items: Count


class PerGroup(Mark, name="per_group", key="strategy", on="a kernel or a loop"):
    """One thread group runs the whole scan."""


class RowClass(Mark, name="row_class", key="strategy", on="a kernel or a loop"):
    """A group of threads holds each row in registers, each thread as `chunks` vectors.

    The code serves rows of up to `threads * chunks * lanes` elements, which `lanes` divides.
    """

    threads: PowerOfTwo
    chunks: Count
    lanes: PowerOfTwo


class Attention(Mark, name="attention", key="strategy", on="a kernel or a loop"):
    """The kernel has this role in a fused attention, whose keys and values pad to these sizes."""

    role: AttentionRole
    depth: Count
    width: Count


class Persistent(Mark, name="persistent", key="strategy", on="an scf.while"):
    """The loop runs once, and all that is in it becomes one launch of this many blocks."""

    blocks: Count


class Strips(Mark, name="strips", key="strategy", on="a loop of the program"):
    """Each trip launches one thread on a strip of a loop that the user wrote."""


class Unrolled(Mark, name="unrolled", key="strategy", on="a loop"):
    """The loop has constant bounds, and is written out so that it may index registers."""


class Thin(Mark, name="thin", key="strategy", on="a contraction"):
    """The contraction is unlikely to have more columns than this."""

    columns: PowerOfTwo


class Symmetric(Mark, name="symmetric", key="strategy", on="a contraction"):
    """Swapping the contraction's rows and columns leaves it the same."""


# How a loop is mapped to the machine.


class Across(Mark, name="across", key="vector", on="a kernel or a loop"):
    """The loop, or the kernel's last axis, is the one to vectorise, and not the loops inside it."""


class Width(Mark, name="width", key="vector", on="a loop"):
    """This many iterations run as one vector, and what is left over `tail_lanes` at a time.

    With no `tail_lanes`, one loop tests at each access whether the vector is whole. The loop has
    step 1. Its bounds are a multiple of `lanes` apart, or else the upper one is the size of every
    view that it indexes.
    """

    lanes: Count
    tail_lanes: Annotated[int, range(1025)] = 0

    def verify_on(self, op: Operation) -> None:
        super().verify_on(op)
        if op.results and not Reduction.is_on(op):
            raise VerifyException(f"a loop with {self} may only carry the values of a reduction")


class Group(Mark, name="group", key="threads", on="a loop with no results"):
    """These threads of a GPU share the inner loops of each point of the nest."""

    layout: GroupLayout


class ByBlocks(Mark, name="by_blocks", key="threads", on="a loop of the program"):
    """Each iteration of an independent loop goes to a block, and not to a thread."""

    def verify_on(self, op: Operation) -> None:
        if not Independent.is_on(op):
            raise VerifyException(f"a loop with {self} must be {Independent()}")


class Nontemporal(Mark, name="nontemporal", key="stores", on="a loop"):
    """A vector that the loop stores in a view of this many elements may bypass the cache."""

    elements: Annotated[int, range(1 << 63)]


# Facts that were found while sizes were known.


class MayBeTiny(Mark, name="may_be_tiny", key="rounding", on="a reduction"):
    """An int argument gives the reduction's length, and a tiny one must round as if written out."""


class MayBeEmpty(Mark, name="may_be_empty", key="loads", on="a kernel"):
    """The kernel may have no points, and then the elements that it loads need not exist."""


class Pinned(Mark, name="pinned", key="loads", on="a view"):
    """The view's loads stay in their loops, since their elements exist only if those run."""


class Granule(Mark, name="granule", key="alignment", on="a kernel or a view"):
    """This many elements divide the kernel's last extent.

    Each access that steps by one element along that axis starts at a multiple of so many elements,
    or else of 16 bytes. The mark passes to the views of those accesses.
    """

    elements: PowerOfTwo


class Aligned(Mark, name="aligned", key="alignment", on="a view"):
    """Each vector in the view starts at a multiple of its own size, or else of 16 bytes."""


class Narrow(Mark, name="narrow", key="indices", on="a function"):
    """Any index in the function's kernels fits in 32 bits."""


def combiners_of(loop: Operation) -> list[str]:
    """The combiner of each value that a reduction carries. Any other loop has none."""
    return list(found.combiners) if (found := Reduction.of(loop)) else []


def has_free_order(loop: Operation) -> bool:
    """Whether the loop's iterations may run in any order: it is parallel, or a reduction."""
    return Parallel.is_on(loop) or Reduction.is_on(loop)


def lanes_of(loop: Operation) -> int | None:
    return found.lanes if (found := Width.of(loop)) else None


def granule_of(op: Operation | Block) -> int:
    return found.elements if (found := Granule.of(op)) else 1


def blocks_for(op: Operation) -> int | None:
    """The blocks that share a statement of a persistent kernel; None for any other statement."""
    is_independent, parent = False, op.parent_op()
    while parent is not None:
        if region := Persistent.of(parent):
            return 1 if is_independent else region.blocks
        is_independent |= Independent.is_on(parent)
        parent = parent.parent_op()
    return None
