import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from anchorwatch.cli.rules import app
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import load_settings
from anchorwatch.rules.audit import audit
from anchorwatch.rules.files import find_rule_files
from anchorwatch.store.engine.database import Database
from support.git import committed

RULE = "- Keep prices in whole cents everywhere.\n"
OTHER = "- Orders are written by the worker alone.\n"
PROJECT = {
    "package.json": json.dumps({"scripts": {"test": "vitest", "lint": "eslint"}, "devDependencies": {"vitest": "3"}}),
    "pnpm-lock.yaml": "",
    "Makefile": "check docs: deps\n\ttrue\nrun-%:\n\ttrue\n",
    ".gitignore": "generated/\n*.local.json\n",
    "src/api/orders.ts": "",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def found(root, files, **options):
    return [(problem.kind, problem.file, problem.line) for problem in audit(write(root, files), **options)]


def numbered(count):
    return "".join(f"- Service {number:05} owns its own table and its own queue of events\n" for number in range(count))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "rule",
    [
        "Handlers live in `src/api/users.ts`.",
        "Handlers live in src/api/users.ts.",
        "Jobs are under `src/jobs/`.",
        "See [the guide](docs/guide.md#start).",
        "@docs/style.md",
        "Run `pnpm run e2e`.",
        "Run `pnpm typecheck`.",
        "Run `make deploy`.",
        "The user model is in `src/models/user.ts`.",
        "New routes go in `src/routes/`.",
        "Generate the client with `pnpm run codegen`.",
        "Create fixtures with `scripts/seed.py`.",
        "Run `./scripts/setup.sh --all`.",
        "Use `yarn install`, not pip.",
        "Never skip the tests. Run `npm install` first.",
        "Don't forget to run `pnpm run e2e`.",
        "接口定义在 `src/api/users.ts`。",
    ],
)
def test_stale_at_its_line(tmp_path, rule, newline):
    text = f"# Shop\n\n{RULE}- {rule}\n".replace("\n", newline)
    assert found(tmp_path, PROJECT | {"AGENTS.md": text}) == [("stale", "AGENTS.md", 4)]


@pytest.mark.parametrize(
    "rule",
    [
        "Put helpers in `src/old/`, never in the root.",
        "Never put helpers in the root, put them in `src/old/`.",
        "Do not use the root: helpers go in `src/old/`.",
        "Don't edit the client by hand, edit `src/api/spec.ts` instead.",
        "Never commit without running `pnpm run e2e`.",
        "Do not push until `make deploy` passes.",
        "Do not change the schema before reading `docs/schema.md`.",
        "Use the logger in `src/log.ts`, since print is not allowed.",
        "Helpers go in `src/old/` and must not be exported.",
        "Helpers live in `src/old/` and are never imported by tests.",
        "Run `make verify` to check that the file exists.",
        "If the tests do not pass, see `docs/debug.md`.",
        "Avoid raw SQL (see `docs/sql.md`).",
        "No raw SQL: use `src/db/query.ts`.",
        "Don't use fetch and use `src/http.ts` instead.",
        "## Do's and don'ts\n\n- Run `make deploy`.",
        "## Things not to forget\n\n- Run `make deploy`.",
        "Helpers go in these folders, never in the root:\n\n- `src/old/`",
        "工具函数放在 `src/old/`，不要放在根目录。",
        "不要放在根目录，放在 `src/old/`。",
    ],
)
def test_stale_beside_a_ban_on_something_else(tmp_path, rule):
    text = f"{RULE}\n{rule}"
    assert found(tmp_path, PROJECT | {"AGENTS.md": text}) == [("stale", "AGENTS.md", text.count("\n") + 1)]


@pytest.mark.parametrize(
    "rule",
    [
        "The schema is `src/schema.ts` in the billing repo.",
        "The server lives in a separate repository. Its routes are in `src/routes.ts`.",
        "Types come from `src/types.ts` in [acme/core](https://github.com/acme/core).",
        "In the `acme/site` repository:\n\n- `docs/index.md` is the front page",
        "## Website repo\n\n- Pages are in `src/pages/`.",
        "接口定义在另一个仓库的 `src/api/users.ts`。",
        "Users keep their themes in `src/themes/`.",
        "Read `tool.config.ts` from the user's project.",
        "The port is in `settings.json`.",
        "Hosts are listed in `config/hosts.yaml` and `.shop/config.toml`.",
        "Facts belong in `shared/facts.json`.",
        "Install it with `npm install @acme/shop@latest` or `yarn add shop-client`.",
        "## For consumers\n\n```sh\nnpm install\n```",
    ],
)
def test_what_may_be_elsewhere_is_not_stale(tmp_path, rule):
    assert found(tmp_path, PROJECT | {"AGENTS.md": f"{RULE}\n{rule}\n"}) == []


@pytest.mark.parametrize(
    "rule",
    [
        "In this repository, routes are in `src/routes.ts`.",
        "From the repo root, run `pnpm run e2e`.",
        "Users are stored by `src/api/users.ts`.",
        "Add a dependency with `npm install <name>`.",
        "| a | b |\n|---|---|\n| `src/a.ts` in the billing repo | bills |\n| `src/b.ts` | ours |",
    ],
)
def test_stale_beside_words_of_another_place(tmp_path, rule):
    assert found(tmp_path, PROJECT | {"AGENTS.md": rule}) == [("stale", "AGENTS.md", rule.count("\n") + 1)]


def test_a_namesake_is_not_taken_for_a_move(tmp_path):
    [problem] = audit(write(tmp_path, PROJECT | {"AGENTS.md": "See `src/orders.ts`."}))
    assert (problem.kind, problem.moved) == ("stale", None)


def test_a_part_of_a_repository_is_not_blamed_for_the_rest(tmp_path):
    rules = {"AGENTS.md": "Run `make docs` and `scripts/tag.sh`.\n\nSee `src/gone.py`.", "src/a.py": ""}
    assert found(tmp_path / "published", rules | {"PKG-INFO": ""}) == [("stale", "AGENTS.md", 3)]
    committed(write(tmp_path, {"Makefile": "docs:"}), "scripts/tag.sh", "folder/src/gone.py", "folder/src/a.py")
    (tmp_path / "folder/src/gone.py").unlink()
    assert found(tmp_path / "folder", rules) == [("stale", "AGENTS.md", 3)]


def test_a_copy_is_not_reported_again(tmp_path):
    text = "Read `docs/gone.md` first."
    assert found(tmp_path, {"AGENTS.md": text, "CLAUDE.md": text}) == [("stale", "AGENTS.md", 1)]


def test_a_path_may_start_with_the_roots_own_name(tmp_path):
    assert found(tmp_path / "shop", {"AGENTS.md": "See `shop/cart.py`.", "cart.py": ""}) == []


def test_stale_in_a_shell_block(tmp_path):
    text = "Before a commit:\n\n```sh\npnpm lint  # quick\n$ CI=1 make gone\n```\n"
    assert found(tmp_path, PROJECT | {"AGENTS.md": text}) == [("stale", "AGENTS.md", 5)]


@pytest.mark.parametrize(
    "rule",
    [
        "Never use `npm install`.",
        "Use `pnpm install` instead of `npm install` or `yarn add`.",
        "`npm install` is forbidden.",
        "Do not run these:\n\n- `npm install`\n- `make deploy`",
        "## Forbidden\n\n- `yarn install`",
        "```sh\n# Wrong\nnpm install\n```",
        "不要使用 `npm install`，请使用 `pnpm install`。",
        "Tests go in `path/to/file.ts`, `src/<name>/index.ts`, `src/**/*.ts` or `src/MyComponent.tsx`.",
        "Bundles land in `dist/app.js` and `generated/api.ts`. See `settings.local.json`.",
        "Send `application/json` or `text/html` to `/api/v1/orders`.",
        "Run `pnpm lint`, `pnpm test`, `pnpm vitest run`, `pnpm audit` and `pnpm --filter web dev`.",
        "Run `npm install -g pnpm` and `npm view react`.",
        "Run `make docs`, `make -j4 check` and `make run-api`, and make sure they pass.",
        "Rebase on `origin/main`. We use `Node.js`, `@scope/pkg`, `next/router` and `github.com/a/b.go`.",
        "See `api/orders.ts`, `orders.ts` and `src/api/orders.ts:12`. Ask @maria or a@b.md.",
        "Create `src/api/refunds.ts` for refunds. Read `docs/notes.md` if it exists.",
        "`src/db.ts` was removed.",
        "Run `mkdir src/jobs/` and `touch src/jobs/a.ts`.",
        "Under no circumstances run `npm install`.",
        "Stay away from `yarn add`.",
        "`npm install` will break the lockfile.",
        "`npm install` must not be used.",
        "`npm install` should never be run here.",
        "`npm install` won't work.",
        "`npm install` doesn't work here.",
        "Don't run `yarn add`, `npm ci`, or `npm install`.",
        "Never, ever, run `npm install`.",
        "Do not, for any reason, use `npm install`.",
        "Do not build, test, or run `npm install`.",
        "Prefer `pnpm install` over `npm install`.",
        "Prefer pnpm to `npm install`.",
        "Replace `npm install` with `pnpm install`.",
        "Refrain from `npm install`.",
        "We dropped `yarn install` last year.",
        "You cannot use `npm install`.",
        "NEVER: `npm install`",
        "Not allowed: `npm install`",
        "`npm install`: never.",
        "`npm install` ❌",
        "`npm install` — don't.",
        "| Do | Don't |\n|---|---|\n| `pnpm install` | `npm install` |",
        "Name tests `tests/test_<module>.py` or `src/{feature}/index.ts` or `src/[id]/a.ts` or `src/$NAME/a.ts`.",
        "Add a page, e.g., `docs/billing.md`.",
        "Copy it to `src/api/new_feature.ts`.",
        "Serve `image/svg+xml` and `application/vnd.api+json` and `application/rss.xml`.",
        "严禁运行 `npm install`。",
        "`npm install` 不要用。",
        "`npm install` 会破坏锁文件。",
        "Don't put helpers in `src/old/`, `src/older/` or the root.",
        "Never do this: use `npm install`.",
        "Scratch notes go under ignored `docs/private/`. Drafts may live in `docs/drafts/`.",
        "```python\nopen('src/gone.py')\n```",
    ],
)
def test_not_stale(tmp_path, rule):
    assert found(tmp_path, PROJECT | {"AGENTS.md": f"{RULE}\n{rule}\n"}) == []


@pytest.mark.parametrize(
    ("text", "is_empty"),
    [
        ("", True),
        ("# Project\n\n## Build\n\nTODO\n\n## Style\n\n<!-- yours -->\n[Describe the style]\n", True),
        ("This file provides guidance to agents.\n\n- Write clean code.\n- Follow best practices.\n", True),
        (RULE, False),
        (f"{RULE}\n## Release\n\nTODO\n", False),
        ("金额一律以分为单位。\n", False),
    ],
)
def test_empty(tmp_path, text, is_empty):
    assert found(tmp_path, {"CLAUDE.md": text}) == [("empty", "CLAUDE.md", 1)] * is_empty


def test_bloated_counts_imports_and_names_the_costliest_section(tmp_path):
    write(tmp_path, {"CLAUDE.md": f"{RULE}\n@docs/more.md\n", "docs/more.md": f"# Services\n{numbered(350)}"})
    [problem] = audit(tmp_path)
    assert (problem.kind, problem.file) == ("bloated", "CLAUDE.md")
    assert '"Services"' in problem.message
    assert audit(tmp_path, budget=6000) == []


def test_a_file_that_imports_a_bloated_one_is_reported_only_for_its_own_bulk(tmp_path):
    files = {"AGENTS.md": numbered(20), "CLAUDE.md": "@AGENTS.md"}
    assert found(tmp_path, files, budget=100) == [("bloated", "AGENTS.md", 1)]
    own = "@AGENTS.md\n\n" + numbered(20).replace("Service", "Worker")
    assert ("bloated", "CLAUDE.md", 1) in found(tmp_path, {"CLAUDE.md": own}, budget=100)


def test_a_tag_around_rules_is_no_rule(tmp_path):
    assert found(tmp_path, {"AGENTS.md": RULE, ".windsurfrules": f"<stack>\n{RULE}\n</stack>\n"}) == []


def test_codex_counts_a_chain_and_not_siblings(tmp_path):
    text = numbered(300)
    assert found(tmp_path, {"a/AGENTS.md": text, "b/AGENTS.md": text}, budget=10**6) == []
    line = 32 * 1024 // len(numbered(1)) - 300 + 1
    assert found(tmp_path, {"a/c/AGENTS.md": text}, budget=10**6) == [("over_limit", "a/c/AGENTS.md", line)]


def test_an_empty_override_hides_its_folders_rules_from_codex(tmp_path):
    files = {"AGENTS.md": numbered(700), "AGENTS.override.md": "\n"}
    assert "over_limit" not in [kind for kind, *_ in found(tmp_path, files, budget=10**6)]
    assert "Codex loads no rules" in audit(tmp_path, budget=10**6)[0].message


def test_openclaw_no_longer_loads_its_tools_file(tmp_path):
    assert found(tmp_path, {"SOUL.md": "You are Wren.", "TOOLS.md": numbered(400)}, budget=10**6) == []


def test_openclaws_cap_holds_only_in_its_workspace(tmp_path):
    assert found(tmp_path, {"AGENTS.md": numbered(400)}, budget=10**6) == []
    line = 9_000 // len(numbered(1)) + 1
    assert found(tmp_path, {"SOUL.md": "You are Wren."}, budget=10**6) == [("over_limit", "AGENTS.md", line)]


@pytest.mark.parametrize("name", ["CLAUDE.md", ".cursorrules", ".github/copilot-instructions.md"])
def test_drift(tmp_path, name):
    assert found(tmp_path, {"AGENTS.md": RULE, name: RULE + OTHER}) == [("drift", name, 2)]


@pytest.mark.parametrize(
    "text", ["@AGENTS.md", f"@AGENTS.md\n\n{OTHER}", "See [rules](AGENTS.md).", f"# Claude\r\n\r\n*{RULE[1:]}"]
)
def test_no_drift(tmp_path, text):
    assert found(tmp_path, {"AGENTS.md": RULE, "CLAUDE.md": text, "web/CLAUDE.md": OTHER}) == []


def test_links_count_once_and_never_lead_outside(tmp_path):
    root = write(tmp_path / "repo", {"AGENTS.md": f"{RULE}\n@../private.md @AGENTS.md", "node_modules/a/AGENTS.md": ""})
    write(tmp_path, {"private.md": OTHER})
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    (root / "GEMINI.md").symlink_to("../private.md")
    assert [file.path for file in find_rule_files(root)] == ["AGENTS.md"]
    assert audit(root) == []


@pytest.mark.parametrize("rule", [RULE, "- 金额一律以分为单位。\n"])
def test_duplicate(tmp_path, rule):
    assert found(tmp_path, {"AGENTS.md": f"{rule}{OTHER}*{rule[1:]}"}) == [("duplicate", "AGENTS.md", 3)]


def test_labels_and_near_twins_are_no_duplicates(tmp_path):
    text = (
        "## A\n\nExample:\n\n- Required\n- Listen on port 80.\n\n## B\n\nExample:\n\n- Required\n- Listen on port 81."
    )
    assert found(tmp_path, {"AGENTS.md": text}) == []


@pytest.mark.parametrize(("text", "kinds"), [(RULE, []), (RULE * 2, ["duplicate"])])
def test_the_command_prints_json_and_creates_no_store(tmp_path, text, kinds):
    write(tmp_path, {"AGENTS.md": text})
    result = CliRunner().invoke(app, ["rules", "audit", str(tmp_path), "--json", "--data-dir", str(tmp_path / "data")])
    report = json.loads(result.stdout)
    assert result.exit_code == len(kinds)
    assert [(file["path"], file["tokens"] > 0) for file in report["files"]] == [("AGENTS.md", True)]
    assert [(p["kind"], p["path"], p["line"]) for p in report["problems"]] == [(k, "AGENTS.md", 2) for k in kinds]
    assert not (tmp_path / "data").exists()


def test_the_command_reads_a_store_that_exists(tmp_path):
    root, data = write(tmp_path / "repo", {"AGENTS.md": RULE}), tmp_path / "data"
    Database.open(load_settings(None, data_dir=data)).close()
    result = CliRunner().invoke(app, ["rules", "audit", str(root), "--json", "--data-dir", str(data)])
    assert (result.exit_code, json.loads(result.stdout)["files"][0]["tokens_last_week"]) == (0, 0)


def test_our_own_rules_are_clean():
    root = Path(__file__).parents[2]
    assert find_rule_files(root)[0].path == "AGENTS.md"
    assert audit(root) == []


def test_a_rule_file_that_is_not_text_is_refused_by_name_and_other_files_are_not(tmp_path):
    write(tmp_path, {"AGENTS.md": "- Keep to the layout in @plan.png\n", "build/AGENTS.md": ""})
    (tmp_path / "plan.png").write_bytes(b"\x89PNG\r\n")
    (tmp_path / ".gitignore").write_bytes("# généré\nbuild/\n".encode("cp1252"))
    assert [file.path for file in find_rule_files(tmp_path)] == ["AGENTS.md", "plan.png"]
    (tmp_path / "CLAUDE.md").write_bytes("- Ne déploie jamais le vendredi.\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"CLAUDE\.md is not UTF-8"):
        audit(tmp_path)
