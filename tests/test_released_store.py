"""A store that release 0.1 made must open whole in every later release. Never remake the file."""

import gzip
import json
from hashlib import sha256
from pathlib import Path

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import exchanges
from anchorwatch.store.database import Database
from support.traffic import Audited

STORES = Path(__file__).parent / "stores"


def test_the_store_of_release_0_1(tmp_path):
    (tmp_path / "anchorwatch.db").write_bytes(gzip.decompress((STORES / "0.1.db.gz").read_bytes()))
    expected = json.loads((STORES / "0.1.json").read_text("utf-8"))
    with Database.open(Settings(data_dir=tmp_path)) as database:
        found = Audited(database)
        with database.read() as connection:
            stored = {name: exchanges.load(connection, name) for name in expected["bodies"]}
        Auditor(database, Settings()).reanalyze()
        again = Audited(database)
    assert {name: [sha256(half.body).hexdigest() for half in pair] for name, pair in stored.items()} == expected[
        "bodies"
    ]
    for name in ("sessions", "findings"):
        for old, new in zip(expected[name], getattr(found, name), strict=True):
            assert old.items() <= new.items()
    assert {finding["id"] for finding in again.findings} >= {finding["id"] for finding in expected["findings"]}
    assert any(finding["acknowledged"] for finding in again.findings)
    assert any(session["name"] for session in again.sessions)
