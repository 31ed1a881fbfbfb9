"""A program is one module: its format version, its entry function and its text."""

from io import StringIO

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, math, memref, scf, vector
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.ir import Operation
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from tenfold.dialect import Tenfold
from tenfold.dialect.attributes import verify_marks
from tenfold.dialect.control_flow import verify_control_flow
from tenfold.dialect.parser import parse

FORMAT_VERSION = 1
_VERSION = "tenfold.version"

DIALECTS = (
    *(Tenfold, builtin.Builtin, func.Func, arith.Arith),
    *(math.Math, memref.MemRef, scf.Scf, vector.Vector),
)


def new_context() -> Context:
    context = Context()
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    return context


def new_module(function: func.FuncOp) -> ModuleOp:
    return ModuleOp([function], {_VERSION: IntegerAttr(FORMAT_VERSION, i64)})


def verify_parsed(module: ModuleOp) -> None:
    """Verify a module that may be anything at all. This raises only xDSL's diagnostics."""
    _check_version(module)
    for op in module.walk():
        if isinstance(op, scf.ForOp | scf.IfOp | scf.WhileOp):
            verify_control_flow(op)
    try:
        module.verify()
        for op in module.walk():
            verify_marks(op)
    except DiagnosticException:
        raise
    except RecursionError:
        raise VerifyException("the IR is nested too deeply") from None
    except Exception as error:  # xDSL's verifiers take much on trust
        raise VerifyException(f"the IR is not valid ({type(error).__name__}: {error})") from error


def _check_version(module: ModuleOp) -> None:
    """Refuse a later format. A module with no version, as people write them, is of the first."""
    version = module.attributes.get(_VERSION, IntegerAttr(1, i64))
    if not isinstance(version, IntegerAttr) or not 1 <= version.value.data <= FORMAT_VERSION:
        shown = version.value.data if isinstance(version, IntegerAttr) else version
        raise VerifyException(
            f"the IR has format version {shown}, but this tenfold reads up to version "
            f"{FORMAT_VERSION}; upgrade tenfold"
        )


def parse_module(text: str, name: str = "<text>") -> ModuleOp:
    module = parse(new_context(), text, name)
    verify_parsed(module)
    return module


def to_text(op: Operation, *, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(op)
    return stream.getvalue() + "\n"


def functions_of(module: ModuleOp) -> list[func.FuncOp]:
    """The functions that have a body."""
    return [op for op in module.ops if isinstance(op, func.FuncOp) and op.body.blocks]


def entry_of(module: ModuleOp) -> func.FuncOp:
    """The program's one public function."""
    public = [function for function in functions_of(module) if function.sym_visibility is None]
    if len(public) != 1:
        raise VerifyException(f"a program has one public function, but this has {len(public)}")
    return public[0]
