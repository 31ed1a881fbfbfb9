"""The manual's examples that need PyTorch."""

import pytest
from manual import PYTORCH, Reader, pages_in


@pytest.mark.parametrize("page", pages_in(PYTORCH), ids=lambda page: page.name)
def test_examples(page, tmp_path, gpu, monkeypatch):
    Reader(tmp_path, gpu, monkeypatch).follow(page, PYTORCH)
