"""The Python behind a program. Importing this loads no compiler."""

from typing import NamedTuple


class Excerpt(NamedTuple):
    """The source of one function."""

    file: str
    first_line: int
    text: str
