"""The manual's commands, its scripts, and its examples that need other packages."""

import pytest
from manual import INTEGRATION, ROOT, Reader, blocks_of, name_of, pages_in


@pytest.mark.parametrize("page", pages_in(INTEGRATION), ids=name_of)
def test_examples(page, tmp_path, gpu, monkeypatch):
    Reader(tmp_path, gpu, monkeypatch).follow(page, INTEGRATION)


def test_the_tutorial_s_commands_need_its_changes(tmp_path, gpu, monkeypatch):
    """The first command after each diff must fail before it, with the earlier diffs in place."""
    reader = Reader(tmp_path, gpu, monkeypatch)
    blocks = blocks_of(ROOT / "docs" / "internals" / "tutorial.md")
    reader.copy_repository()
    assert sum(block.language == "diff" for block in blocks) == 3
    for number, block in enumerate(blocks):
        if block.language == "diff":
            command = next(later for later in blocks[number:] if later.language == "sh")
            with pytest.raises(AssertionError, match=command.place):
                reader.run(command)
        if block.language != "sh":
            reader.run(block)
