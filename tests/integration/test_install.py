"""tenfold installs, and runs the README's example, away from the checkout and any C compiler."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from manual import ROOT, blocks_of

EMPTY = "builtin.module {}"
CHECKS = """
import shutil, sys
np.testing.assert_allclose(gelu(x), gelu.__wrapped__(x), atol=1e-6)
assert tenfold.__file__.startswith(sys.prefix)
assert not any(map(shutil.which, ["cc", "c++", "gcc", "clang", "as", "ld"]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A new one with the working tree's files, so that changes count before they are committed."""
    folder = tmp_path / "source"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All the files"]):
        run(*git, *command, cwd=folder)
    return folder


def assert_installs_and_runs(requirement, repository, folder):
    run(sys.executable, "-m", "venv", folder / "environment")
    programs = folder / "environment" / "bin"
    (programs / "git").symlink_to(shutil.which("git"))
    unwanted = ("PYTHON", "TENFOLD_", "CC", "CXX")
    variables = {name: text for name, text in os.environ.items() if not name.startswith(unwanted)}
    variables |= {"PATH": str(programs), "TENFOLD_CACHE_DIR": str(folder / "cache")}
    outside = {"cwd": folder, "env": variables}
    run(programs / "pip", "install", "--no-compile", requirement, **outside)
    shutil.rmtree(repository)

    example = next(block for block in blocks_of(ROOT / "README.md") if block.language == "python")
    (folder / "example.py").write_text(example.code + CHECKS)
    printed = run(programs / "python", "example.py", **outside)
    assert "tenfold.kernel" in printed and "CacheInfo(hits=0, traces=1, compiles=1)" in printed
    assert "LLVM" in run(programs / "tenfold", "info", **outside)
    passes = ["-p", "tenfold-form-kernels"]
    assert "builtin.module" in run(programs / "tenfold-opt", *passes, input=EMPTY, **outside)


def test_a_built_wheel(repository, tmp_path):
    package = {path for path in (repository / "tenfold").rglob("*") if path.is_file()}
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {repository / name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == package
    assert_installs_and_runs(wheel, repository, tmp_path)


def test_a_git_url(repository, tmp_path):
    assert_installs_and_runs(f"git+{repository.as_uri()}", repository, tmp_path)
