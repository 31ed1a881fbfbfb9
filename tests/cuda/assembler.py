"""NVIDIA's assembler and disassembler, which need no GPU."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


def tool(name):
    """From NVIDIA's wheels, which only Linux and Windows have."""
    folders = [Path(folder, "cu13/bin") for folder in pytest.importorskip("nvidia").__path__]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def assembled(ptx, arch, folder):
    """What the assembler says about each kernel's resources."""
    (source := folder / "kernels.ptx").write_text(ptx)
    command = [tool("ptxas"), "-v", f"-arch={arch}", source, "-o", folder / "kernels.cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr
