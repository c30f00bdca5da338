import inspect
import os

import pytest
from hypothesis import HealthCheck, settings

from anchorwatch.core.settings import Settings
from anchorwatch.store.database import Database
from support.postgres import running_postgres

# Seeded, so that a failure is the code's and not the day's.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("ANCHORWATCH_")]:
    del os.environ[name]
os.environ |= {"ANCHORWATCH_OFFLINE": "1", "ANCHORWATCH_CONFIG": os.devnull}


BOTH_DATABASES = {"test_store", "test_pipeline", "test_fleet", "test_tokens", "test_timeline", "test_retention"}


def pytest_generate_tests(metafunc):
    """A test that takes `tmp_path` beside `database` looks at SQLite's own files."""
    asked = inspect.signature(metafunc.function).parameters
    if "database" in asked and "tmp_path" not in asked and metafunc.definition.path.stem in BOTH_DATABASES:
        metafunc.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def database(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if getattr(request, "param", "") == "postgresql" else None
    with Database.open(Settings(data_dir=tmp_path / "data", database=url)) as opened:
        yield opened
