"""The manual's examples that need PyTorch."""

import pytest
from manual import PYTORCH, Reader, name_of, pages_in


@pytest.mark.parametrize("page", pages_in(PYTORCH), ids=name_of)
def test_examples(page, tmp_path, gpu, monkeypatch):
    Reader(tmp_path, gpu, monkeypatch).follow(page, PYTORCH)
