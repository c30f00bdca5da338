import shutil

import pytest

from anchorwatch.rules.audit import audit
from support.cli import anchorwatch
from support.git import committed, git

KEPT = ["src/cart.py", "server/pipe.py", "web/page.ts", "notes.md"]
DELETED = ["setup.cfg", "Justfile", "deploy/hosts.yaml", "client/pipe.py", "src/legacy.py", "src/local.py", ".env"]
RENAMED = ["src/tide.py", "src/berth.py", "src/brief.py", "jobs/a.py", "jobs/b.py", "guide.md", "seed.sh", "web/old.ts"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = committed(tmp_path_factory.mktemp("yard"), *KEPT, *DELETED, *RENAMED)
    git(root, f"rm -q {' '.join(DELETED)} notes.md", "mv src/tide.py src/tides.py", "mv src/brief.py src/short.py")
    git(root, "mv jobs server/work", "mv guide.md seed.sh src/berth.py server", "commit -qm second")
    git(root, "mv src/tides.py server/water.py", "rm -q src/short.py", "mv web/old.ts web/new.ts")
    (root / "server/water.py").write_text("src/tide.py\n" * 10 + "more\n")
    git(root, "checkout HEAD^ -- notes.md", "commit -qam third")
    (root / ".gitignore").write_text(".env\n")
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("local.py\n")
    return root


def stale(root, rule, file="AGENTS.md"):
    """For each stale name, its fix or None."""
    (root / file).write_text(f"{rule}\n")
    problems = audit(root)
    (root / file).unlink()
    return [problem.moved and problem.moved[1] for problem in problems if problem.kind == "stale"]


@pytest.mark.parametrize(
    ("rule", "fixes"),
    [
        ("Options are in `setup.cfg`, tasks in `Justfile` and hosts in `deploy/`.", [None] * 3),
        ("Keep legacy.py small.", [None]),
        ("Never edit `src/legacy.py`. Write jobs like `jobs/a.py`.", ["server/work/a.py", None]),
        ("See `client/pipe.py` and `src/brief.py`.", [None, None]),
        ("See `src/tide.py:12` and `src/berth.py`.", ["server/water.py", "server/berth.py"]),
        ("See `old.ts` and `tide.py`.", ["new.ts", "server/water.py"]),
        ("Jobs are in `jobs/`.", ["server/work/"]),
        ("Run `uv run bash ./seed.sh --all`.", ["./server/seed.sh"]),
        ("See [the guide](guide.md#start).", ["server/guide.md"]),
        ("@guide.md", ["server/guide.md"]),
        ("See `pipe.py`, `berth.py` and `notes.md`, then run `deploy`.", []),
        ("See `src/never.py`, `docs/`, `CONTRIBUTING.md` and [this](docs/a.md).", []),
        ("See `.env` and `src/local.py`.", []),
        ("`setup.cfg` was removed. Never add `Justfile` or files such as `src/legacy.py`.", []),
        ("Hosts are in `deploy/hosts.yaml` in the ops repo.", []),
    ],
)
def test_git_says_what_is_stale(repository, rule, fixes):
    assert sorted(stale(repository, rule), key=str) == sorted(fixes, key=str)


def test_a_folders_rules_name_paths_from_there_or_from_the_top(repository):
    rule = "See `old.ts`, `src/cart.py`, `src/berth.py` and [it](../guide.md). Another folder had `legacy.py`."
    fixes = ["new.ts", "server/berth.py", "../server/guide.md"]
    assert stale(repository, rule, "web/AGENTS.md") == stale(repository / "web", rule) == fixes


def test_changes_count_before_they_are_committed(tmp_path):
    git(committed(tmp_path, "a.py", "潮 汐/b.py"), "mv a.py c.py")
    shutil.rmtree(tmp_path / "潮 汐")
    assert stale(tmp_path, "See `a.py` and `b.py`.") == ["c.py", None]


def test_a_folder_that_git_does_not_track_has_no_history(tmp_path):
    (committed(tmp_path, "a.py") / "unpacked").mkdir()
    assert stale(tmp_path / "unpacked", "See `src/gone.py`.") == [None]


def test_with_no_git_only_the_tree_is_asked(repository, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert stale(repository, "See `src/tide.py` and `setup.cfg`.") == [None]


@pytest.mark.slow
def test_clones_that_lack_something(repository, tmp_path):
    git(repository, "config uploadpack.allowFilter true")
    for name, option in {"shallow": "--depth=1", "partial": "--filter=blob:none", "sparse": "--sparse"}.items():
        git(tmp_path, f"clone -q {option} {repository.as_uri()} {name}")
    rule = "See `src/`, `src/cart.py`, `src/berth.py` and `setup.cfg`."
    assert stale(tmp_path / "partial", rule) == stale(tmp_path / "sparse", rule) == ["server/berth.py", None]
    (tmp_path / "shallow/AGENTS.md").write_text(rule)
    done = anchorwatch("rules", "audit", tmp_path / "shallow", "--data-dir", tmp_path / "data")
    assert (done.stdout.count("stale: Names src/berth.py"), done.stdout.count("stale:")) == (1, 1)
    assert "git fetch --unshallow" in done.stderr
