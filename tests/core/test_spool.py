"""The spool at length: a backlog too long to list for each question, and months of calls."""

import os
import sys

import pytest

from anchorwatch.audit.intake.drain import Drain
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes import spool as module
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_GLANCE", 10)
    monkeypatch.setattr(module, "_AT_ONCE", 4)
    return DataDir(tmp_path).create()


def put_calls(spool, numbers):
    for number in numbers:
        spool.put(Request(id=f"call{number}", time=0))
        spool.put(Response(id=f"call{number}", time=0))


def test_it_is_drained_in_order_and_counted_rightly_with_few_listings(data, monkeypatch):
    proxy, auditor, listings, taken = Spool(data), Spool(data), [], []
    list_folder = os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or list_folder(folder))
    put_calls(proxy, range(200))
    assert Spool(data).pending() == 200
    put_calls(proxy, range(200, 256))
    while batch := auditor.next_batch(2):
        assert (Spool(data).pending(), Spool(data).oldest()) == (256 - len(taken), batch[0])
        taken.append(auditor.read(auditor.file(batch[0])).id)
        auditor.free(2, replies=1)
    assert taken == [f"call{number}" for number in range(256)]
    assert len(listings) < 30
    assert (proxy.pending(), proxy.oldest(), proxy.lag()) == (0, None, 0)


def test_files_that_go_by_other_hands_are_not_counted(data):
    spool = Spool(data)
    put_calls(spool, range(20))
    assert spool.pending() == 20
    for path in spool.waiting()[:10]:
        path.unlink()
    assert spool.pending() == 15


def test_no_name_of_an_event_is_interned_since_python_may_never_free_it(data, monkeypatch):
    interned, intern = [], sys.intern
    spool, settings = Spool(data), Settings(data_dir=data.root)
    with Database.open(settings) as database:
        drain = Drain(spool, database, Auditor(database, settings))
        monkeypatch.setattr(sys, "intern", lambda text: interned.append(text) or intern(text))
        put_calls(spool, range(20))
        assert spool.lag() > 0
        assert sum(iter(drain.batch, 0)) == 40
    assert [text for text in interned if ".event" in text] == []
