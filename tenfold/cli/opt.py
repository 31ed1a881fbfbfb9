"""`tenfold-opt`: xDSL's driver, with tenfold's dialect and passes."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.xdsl_opt_main import xDSLOptMain

from tenfold.cli.reporting import decoded, report_errors
from tenfold.dialect.program import check_parsed


class _FileOnceComplete(io.StringIO):
    """Holds the output back, so that an error leaves the file as it was."""

    def close(self) -> None:
        pass


class TenfoldOpt(xDSLOptMain):
    def get_input_stream(self) -> tuple[IO[bytes], str]:
        path = self.args.input_file
        if path in (None, "-"):
            text = decoded(sys.stdin.buffer.read(), "the standard input")
        else:
            text = decoded(Path(path).read_bytes(), path)
        return io.BytesIO(text.encode()), "mlir"

    def apply_passes(self, prog: ModuleOp) -> None:
        check_parsed(prog)
        super().apply_passes(prog)

    def prepare_output(self) -> IO[str]:
        return sys.stdout if self.args.output_file is None else self._output

    def run(self) -> None:
        self._output = _FileOnceComplete()
        super().run()
        if self.args.output_file is not None:
            Path(self.args.output_file).write_text(self._output.getvalue(), encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> int:
    description = "Run tenfold's and xDSL's passes on IR, and print the result."
    return report_errors("tenfold-opt", lambda: TenfoldOpt(description, arguments).run())
