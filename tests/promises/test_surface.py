"""Whatever a release offered to programs is still offered."""

from pathlib import Path

import pytest

from promises.surface import surface

RELEASED = sorted((Path(__file__).parent / "surfaces").glob("*.txt"))


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.slow
@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.stem)
def test_nothing_has_gone(released, today):
    assert [item for item in released.read_text("utf-8").splitlines() if item not in today] == []
