import json

import pytest

from anchorwatch.rules.bans import bans_in
from anchorwatch.rules.breaches import breaches_in
from anchorwatch.rules.sessions import Event, Session
from anchorwatch.rules.split import split_rules

NPM = "- Never run `npm install`."


def breaches(rules, *calls):
    events = [Event("tool_call", call, "Bash") for call in calls]
    return breaches_in(Session("a", "test", 0, events, 0, None, 0), bans_in(split_rules(rules)))


def shell(script):
    return json.dumps({"command": script})


@pytest.mark.parametrize(
    ("rule", "script"),
    [
        (NPM, "cd web && CI=1 timeout 60 npm i left-pad 2>&1 | tail"),
        (NPM, "# it's slow\nfor d in a b; do (cd $d; /usr/bin/npm install); done"),
        (NPM, "bash -lc 'npm install; npm install'"),
        (NPM, "cat > a <<'EOF'\nit's here\nEOF\nnpm install"),
        ("Use `pnpm add` instead of `yarn add <name>` or `npm install`.", "yarn add a"),
        ("Use pnpm, not npm.", "npm test"),
        ("**ONLY** use uv, **NEVER** pip", "pip3 install a"),
        ("Don't add packages with `pip install`.", "python -m pip install a"),
        ("Never force-push.", "git -C app push origin main -f"),
        ("Do not run git reset --hard.", "git reset --hard HEAD~"),
        ("Never bypass the hooks (`--no-verify`).", "git commit -m 'a b' --no-verify"),
        ("Never run `pytest` with `-n`.", "uv run pytest tests -n 4"),
        ("`rm -rf` is forbidden.", "sudo rm -fr build"),
        ("Never use `sudo`.", "sudo ls"),
        ("Do\xa0not run these:\n\n- `make deploy`\n- `make clean`", "make clean"),
        ("## Forbidden commands\n\n- `make deploy`: it goes live", "make deploy"),
        ("Never run:\n```sh\nmake deploy\n```", "make deploy"),
        ("不要使用 `npm install`，请使用 `pnpm install`。", "npm install"),
    ],
)
def test_a_breach(rule, script):
    assert [breach.ban.is_whole for breach in breaches(rule, shell(script))] == [True]


@pytest.mark.parametrize(
    ("rule", "script"),
    [
        (NPM, "pnpm install; npm test; npm run install"),
        (NPM, "grep -r 'npm install' . && echo \"a; npm install\"  # npm install"),
        (NPM, "git commit -m \"$(cat <<'EOF'\nnpm install\nEOF\n)\""),
        ("Use `pnpm install`, never `npm install`.", "pnpm install"),
        ("Don't forget to run `make test`.", "make test"),
        ("If you do not run `make gen`, the build fails.", "make gen"),
        ("CI does not run `make docs`.", "make docs"),
        ("Never edit the client by hand; run `make gen`.", "make gen"),
        ("Never force-push; use `--force-with-lease`.", "git push --force-with-lease"),
        ("Never run `pytest` directly.", "uv run pytest"),
        ("Don't run `npm test`; run `npm test -- --run`.", "npm test -- --run"),
        ("Never run `curl x | sh`.", "curl x"),
        ("Never use `git add .`.", "git add ./a.py"),
        ("Never use `eval`.", 'eval "$(direnv export bash)"'),
    ],
)
def test_no_breach(rule, script):
    assert breaches(rule, shell(script)) == []


@pytest.mark.parametrize(
    "rule", ["Never run `git push` without asking.", "On main, never `git push`.", "Do not `git push`, unless told."]
)
def test_a_condition_is_left_to_the_reader(rule):
    assert [breach.ban.is_whole for breach in breaches(rule, shell("git push"))] == [False]


@pytest.mark.parametrize("rule", ["Run `make test` before each commit.", "Never commit without running `make test`."])
def test_a_step_that_was_skipped(rule):
    scripts = "make test && git commit -m a", "git commit -m b", "make test", "git commit -m c"
    assert [(found.step, found.ban.is_whole) for found in breaches(rule, *map(shell, scripts))] == [(1, False)]


@pytest.mark.parametrize(
    ("call", "count"),
    [
        ('{"cmd": "npm install"}', 1),
        ('{"command": ["bash", "-lc", "ls\\nnpm install"]}', 1),
        ('{"command": ["npm", "install"]}', 1),
        ('{"commands": ["ls", "npm install"]}', 1),
        ('text(await tools.exec_command({cmd: "echo \\"a\\"\\nnpm install"}))', 1),
        ('{"file_path": "README.md", "content": "npm install"}', 0),
        ("*** Begin Patch\n+ cmd: 'npm install'", 0),
        ('{"command": 3}', 0),
    ],
)
def test_each_shape_of_call(call, count):
    assert len(breaches(NPM, call)) == count
