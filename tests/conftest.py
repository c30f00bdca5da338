import os

import pytest
from hypothesis import HealthCheck, settings

from anchorwatch.core.settings import Settings
from anchorwatch.store.database import Database

# Seeded, so that a failure is the code's and not the day's.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("ANCHORWATCH_")]:
    del os.environ[name]
os.environ |= {"ANCHORWATCH_OFFLINE": "1", "ANCHORWATCH_CONFIG": os.devnull}


@pytest.fixture
def database(tmp_path):
    with Database.open(Settings(data_dir=tmp_path / "data")) as opened:
        yield opened
