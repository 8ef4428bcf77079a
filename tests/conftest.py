from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Finds reference data that may not be redistributed, in a folder beside the checkout, or skips."""

    def find(name):
        if not (REFERENCE_DATA / name).exists():
            pytest.skip(f"needs {name} in a folder named 'shared' beside the checkout")
        return REFERENCE_DATA / name

    return find
