"""`tenfold-opt`: xDSL's driver, with tenfold's dialect and passes."""

import io
import sys
from collections.abc import Sequence
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.xdsl_opt_main import xDSLOptMain

from tenfold.cli.console import read_text, report_errors, write_output
from tenfold.dialect.module import verify_parsed
from tenfold.dialect.parser import parse


class _HeldBack(io.StringIO):
    """Output that is kept in memory. xDSL closes its output, even after an error."""

    def close(self) -> None:
        pass


class TenfoldOpt(xDSLOptMain):
    """xDSL's driver, with tenfold's stricter parser, and no output file after an error."""

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        path = self.args.input_file
        return io.BytesIO(read_text(None if path == "-" else path).encode()), "mlir"

    def parse_chunk(
        self, chunk: IO[bytes], file_extension: str, start_offset: int = 0
    ) -> ModuleOp | None:
        if self.args.frontend not in (None, "mlir"):
            return super().parse_chunk(chunk, file_extension, start_offset)
        text, name = chunk.read().decode(), self.get_input_name()
        return parse(self.ctx, text, name, needs_module=self.args.no_implicit_module)

    def apply_passes(self, prog: ModuleOp) -> None:
        if not self.args.disable_verify:
            verify_parsed(prog)
        super().apply_passes(prog)

    def prepare_output(self) -> IO[str]:
        return sys.stdout if self.args.output_file is None else self._output

    def run(self) -> None:
        self._output = _HeldBack()
        super().run()
        if self.args.output_file is not None:
            write_output(self.args.output_file, self._output.getvalue().encode())


def main(arguments: Sequence[str] | None = None) -> int:
    description = "Run tenfold's and xDSL's passes on IR, and print the result."
    return report_errors("tenfold-opt", lambda: TenfoldOpt(description, arguments).run())
