import os

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Request
from anchorwatch.runtime.outages import Trouble


@pytest.fixture
def spool(tmp_path):
    return Spool(DataDir(tmp_path).create())


def test_a_store_that_is_away_for_a_moment_is_no_trouble(spool):
    trouble = Trouble(spool)
    spool.store_error.write("it is away")
    assert [trouble.find(now) for now in (0, 10)] == [None, None]
    spool.store_error.write("")
    assert trouble.find(11) is None
    spool.store_error.write("it is away")
    assert [trouble.find(now) for now in (20, 30)] == [None, "it is away"]


def test_a_backlog_is_trouble_only_when_nothing_is_taken(spool):
    trouble = Trouble(spool)
    for name in "abc":
        spool.put(Request(id=name, time=0))
    for now in (0, 30):
        assert trouble.find(now) is None
        spool.waiting()[0].unlink()
    assert trouble.find(60) is None
    assert "takes none" in trouble.find(105)


def test_dropping_lasts_until_a_call_is_spooled_and_old_drops_are_no_news(spool, tmp_path):
    spool.set_dropped(7)
    trouble = Trouble(spool)
    assert trouble.find(0) is None
    spool.set_dropped(8)
    os.utime(tmp_path / "dropped", (1, 1))
    assert all("spool is full" in trouble.find(now) for now in (1, 600))
    spool.put(Request(id="a", time=0))
    trouble.find(601)
    assert trouble.find(602) is None
