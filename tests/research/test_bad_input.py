"""Tables and protocols that would exhaust the memory or the stack."""

import gzip
import resource
import subprocess

import pyarrow
import pytest
from pyarrow import parquet

from support.cli import anchorwatch
from support.serving import ANCHORWATCH

MB = 1024 * 1024
STATS = "--by", "arm", "--outcome", "failed"


def with_little_memory(*arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (2048 * MB, 2048 * MB))

    return subprocess.run([*ANCHORWATCH, *arguments], capture_output=True, text=True, preexec_fn=limit, timeout=100)


@pytest.mark.slow
@pytest.mark.parametrize("command", [("stats", *STATS), ("coding", "score")])
def test_a_table_that_unzips_to_gigabytes_is_refused(tmp_path, command):
    megabyte = gzip.compress(b"with,0\n" * (MB // 7))
    (path := tmp_path / "huge.csv.gz").write_bytes(gzip.compress(b"arm,failed\n") + megabyte * 3072)
    done = with_little_memory(*command, path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"{path} holds more than the limit of 256 MB" in done.stderr


@pytest.mark.slow
def test_so_is_parquet_whose_rows_repeat_one_long_value(tmp_path):
    arms = pyarrow.DictionaryArray.from_arrays([0] * 30_000, ["w" * 100_000])
    table = pyarrow.table({"arm": arms, "failed": [True] * 30_000})
    parquet.write_table(table, path := tmp_path / "huge.parquet", store_schema=False)
    assert "more than the limit of 256 MB" in with_little_memory("stats", path, *STATS).stderr
    parquet.write_table(table, path)
    assert "more than the limit of 256 MB" in with_little_memory("stats", path, *STATS).stderr


def test_a_table_of_too_many_lines_is_refused(tmp_path):
    (path := tmp_path / "long.csv").write_text("arm,failed\nwith,1" + "\n" * 2_000_000)
    done = anchorwatch("stats", path, *STATS)
    assert (done.returncode, f"{path} has more than the limit of 2,000,000 lines" in done.stderr) == (2, True)


@pytest.mark.parametrize("text", ["title = " + "[" * 5000 + "]" * 5000, "[title" + ".a" * 5000 + "]"], ids=len)
def test_a_protocol_that_is_nested_too_deep_is_named(tmp_path, text):
    (path := tmp_path / "deep.toml").write_text(text)
    done = anchorwatch("experiment", "run", path, "--scripted", "--output", tmp_path / "run")
    assert done.returncode == 2
    assert f"{path} is not a valid protocol: it is nested deeper than the limit of 100" in done.stderr
