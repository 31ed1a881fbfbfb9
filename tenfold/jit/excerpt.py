"""The Python source that is shown beside the IR. Importing this file loads no compiler."""

from typing import NamedTuple


class Excerpt(NamedTuple):
    """The source of one function."""

    file: str
    first_line: int
    text: str
