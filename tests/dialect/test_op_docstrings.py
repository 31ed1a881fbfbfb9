"""Each op's docstring says what the op is, and shows IR that the op really prints."""

import inspect
import re
import textwrap

import pytest
from xdsl.parser import Parser

from tenfold.dialect import Tenfold
from tenfold.dialect.module import new_context, to_text


class _Declaring(Parser):
    """Takes a value that an example does not define to exist, with the type of its first use."""

    def resolve_operand(self, operand, type):
        value = super().resolve_operand(operand, type)
        value.name_hint = operand.operand_name
        return value


def _words(text):
    return re.sub(r"\s+", " ", text).strip()


@pytest.mark.parametrize("op", list(Tenfold.operations), ids=lambda op: op.name)
def test_summary_and_example(op):
    summary, example, *_ = inspect.cleandoc(op.__doc__).split("\n\n")
    assert summary.endswith(".") and "\n" not in summary
    parser = _Declaring(new_context(), textwrap.dedent(example))
    parsed = list(iter(parser.parse_optional_operation, None))
    assert {type(each) for each in parsed} == {op}
    assert _words(" ".join(map(to_text, parsed))) == _words(example)
