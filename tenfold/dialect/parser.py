"""xDSL's parser, hardened: any text gives a module or a `ParseError`, in bounded time."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerType, ModuleOp
from xdsl.ir import Region, SSAValue, TypeAttribute
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from tenfold import limits

# Possessive, since xDSL's own pattern takes exponential time on a string that never ends.
_STRING = r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'
_OUTLINE = re.compile(
    r'//.*|->|>=|(?P<generic>"[\w.]++"\()|"(?:[^"\\\n]++|\\.)*+"?'
    r"|(?P<opening>[(\[{<])|(?P<closing>[)\]}>])"
    r"|(?P<custom>(?<![\w%#!@^.$])[a-z_]\w*+\.[\w.]++(?!\s*[=,}]))"
)


def parse(context: Context, text: str, name: str, *, needs_module: bool = False) -> ModuleOp:
    """Parse a module, without verifying it."""
    source = Input(text, name)
    _check_outline(source)
    parser = _Parser(context, source)
    try:
        return parser.parse_module(not needs_module)
    except ParseError:
        raise
    except RecursionError:  # with no brackets, as in a long affine expression
        parser.raise_error("this is nested too deeply")
    except DiagnosticException as error:
        parser.raise_error(str(error), parser.last_read)
    except Exception as error:  # much of xDSL takes its input on trust
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise ParseError(parser.last_read, f"this is not valid here ({detail})") from error


def _check_outline(source: Input[str]) -> None:
    """Count ops and open brackets, which is a hundred times as fast as parsing them."""

    def refuse(match: re.Match[str], message: str) -> NoReturn:
        raise ParseError(Span(*match.span(), source), message)

    depth = operations = 0
    for match in _OUTLINE.finditer(source.content):
        kind = match.lastgroup
        depth += (kind in ("opening", "generic")) - (kind == "closing" and depth > 0)
        operations += kind in ("custom", "generic")
        if depth > limits.MAX_IR_DEPTH:
            refuse(match, f"the IR is nested more than {limits.MAX_IR_DEPTH} brackets deep")
        if operations > limits.MAX_IR_OPERATIONS:
            refuse(match, f"the IR has more than {limits.MAX_IR_OPERATIONS:,} operations")


class _Lexer(MLIRLexer):
    _unescaped_characters_regex = re.compile(_STRING)

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """Read UTF-8 as text. xDSL prints `é` as `\\C3\\A9`, but would read that back as bytes."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT:
            try:
                token.span.string_contents  # type: ignore[attr-defined]  # noqa: B018
            except UnicodeDecodeError:
                return token
        return Token(MLIRTokenKind.STRING_LIT, token.span)


class _Parser(Parser):
    def __init__(self, context: Context, source: Input[str]) -> None:
        super().__init__(context, "")
        self._resume_from(ParserState(_Lexer(source)))
        self._alias_lengths: dict[str, int] = {}

    @property
    def last_read(self) -> Span[str]:
        end = len(self.lexer.input.content[: self.pos].rstrip())
        return Span(max(end - 1, 0), end, self.lexer.input)

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> SSAValue[Any]:
        """Refuse a use before the definition. That allows cycles, which verifiers would follow."""
        if operand.operand_name not in self.ssa_values:
            self.raise_error(f"%{operand.operand_name} is used before it is defined", operand.span)
        return super().resolve_operand(operand, type)

    def parse_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region:
        self.parse_optional_location()  # xDSL prints one here in an `scf.while`
        return super().parse_region(arguments)

    def parse_dimension_list(self) -> list[int]:
        start, shape = self.pos, super().parse_dimension_list()
        if len(shape) > limits.MAX_IR_RANK:
            self.raise_error(f"a type has at most {limits.MAX_IR_RANK} axes", start)
        if max(shape, default=0) >= 2**63:
            self.raise_error("an extent must fit in 64 bits", start)
        return shape

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start, type = self.pos, super()._parse_optional_integer_or_float_type()
        if isinstance(type, IntegerType) and type.width.data > limits.MAX_INTEGER_BITS:
            self.raise_error(f"an integer has at most {limits.MAX_INTEGER_BITS:,} bits", start)
        return type

    def _parse_dense_literal_type(self) -> Any:
        start, type = self.pos, super()._parse_dense_literal_type()
        if math.prod(type.get_shape()) > max(limits.MAX_EXPANSION, len(self.lexer.input)):
            self.raise_error(f"a number fills at most {limits.MAX_EXPANSION:,} elements", start)
        return type

    def _parse_alias_def(self) -> None:
        """Bound an alias. Aliases of aliases can double with each line, and are printed in full."""
        name, start = self._current_token.text, self.pos
        super()._parse_alias_def()
        definition = self.lexer.input.content[start : self.pos]
        used = re.findall(r"[#!][\w$.-]+", definition)
        borrowed = sum(self._alias_lengths.get(alias, 0) for alias in used)
        if borrowed > limits.MAX_EXPANSION:
            most = f"{limits.MAX_EXPANSION:,} characters"
            self.raise_error(f"{name} stands for more than {most}", start)
        self._alias_lengths[name] = len(definition) + borrowed
