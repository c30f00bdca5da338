import gc
import inspect
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.postgres import running_postgres

# Seeded, so that a failure is the code's and not the day's.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("ANCHORWATCH_")]:
    del os.environ[name]
os.environ |= {"ANCHORWATCH_OFFLINE": "1", "ANCHORWATCH_CONFIG": os.devnull}

gc.set_threshold(50_000)  # As the product's processes do: most objects here are libraries', and live to the end.

ON_BOTH_DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.external)]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run what is slow or needs other programs.")


def pytest_generate_tests(metafunc):
    """A test that takes `tmp_path` beside `database` looks at SQLite's own files."""
    asked = inspect.signature(metafunc.function).parameters
    if "database" in asked and "tmp_path" not in asked and metafunc.definition.get_closest_marker("both_databases"):
        metafunc.parametrize("database", ON_BOTH_DATABASES, indirect=True)


def _needs_all(item):
    return item.get_closest_marker("external") or item.get_closest_marker("slow") or "postgres" in item.fixturenames


def pytest_collection_modifyitems(config, items):
    if not config.getoption("all"):
        left_out = [item for item in items if _needs_all(item)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making the tables takes longer than most tests, so it is done once."""
    with Database.open(Settings.checked(data_dir=tmp_path_factory.mktemp("empty"))) as opened:
        return opened.file


@pytest.fixture
def database(request, tmp_path, empty_store):
    url = None
    if getattr(request, "param", "") == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    elif not (file := DataDir(tmp_path / "data").create().database).exists():
        shutil.copy(empty_store, file)
    with Database.open(Settings.checked(data_dir=tmp_path / "data", database=url)) as opened:
        yield opened
