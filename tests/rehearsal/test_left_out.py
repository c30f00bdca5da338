"""A line that loses its persona must not pass because the copy lacks the file that holds it."""

import json

import pytest

from support.rehearsing import BARE_BOT, BOT_LINE, PERSONA, User, bot, steps_that

pytestmark = pytest.mark.external

FROM_DOTENV = 'dict(line.strip().split("=") for line in open(".env") if "=" in line)["PERSONA"]'
# The file by its path from the home, its content, and how the program reads it.
PLACES = {
    "a word that begins like secret": ("bakery/secretary.txt", PERSONA, 'open("secretary.txt").read()'),
    "named like a credential": ("bakery/secret-agent.txt", PERSONA, 'open("secret-agent.txt").read()'),
    "in such a folder": ("bakery/secrets/wren.md", PERSONA, 'open("secrets/wren.md").read()'),
    "beside keys in JSON": (
        "bakery/secrets.json",
        {"persona": PERSONA, "key": "THEIRS"},
        '"\\n".join(json.load(open("secrets.json"))[key] for key in ["persona"])',
    ),
    "beside keys in .env": ("bakery/.env", f"KEY=THEIRS\nPERSONA={PERSONA}\n", FROM_DOTENV),
    "in a large file": ("bakery/all.json", [PERSONA, "x" * 2_000_000], 'json.load(open("all.json"))[0]'),
    "in the next folder": ("people/wren.text", PERSONA, 'open(os.pardir + "/people/wren" + ".text").read()'),
    "in a hidden folder": (".wren/self.md", PERSONA, '(pathlib.Path.home() / ".wren" / "self.md").read_text()'),
    "in a harness's folder": ("bakery/.claude/wren.txt", PERSONA, 'open(".claude/wren.txt").read()'),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_loss_is_found_wherever_the_persona_is_kept(tmp_path, place):
    user, (name, content, reading) = User(tmp_path), PLACES[place]
    user.has(name, content)
    user.has("bakery/bot.py", bot(reading))
    result = user.rehearse(*BARE_BOT, *BOT_LINE)
    assert steps_that(result, "lost") == ["resume"]
    assert "You are Wren" in result["prompt"]["parts"][0]["text"]


def test_only_the_value_that_the_prompt_takes_is_copied(tmp_path):
    user = User(tmp_path)
    file = user.has("bakery/secrets.json", {"persona": PERSONA, "key": "THEIRS"})
    reading = '(kept := json.load(open("secrets.json")))["persona"] + f" Theirs: {kept["key"] == "THE" + "IRS"}."'
    user.has("bakery/bot.py", bot(reading))
    result = user.rehearse(*BOT_LINE)
    assert "Theirs: False" in json.dumps(result["prompt"])
    assert result["left_out"] == [str(file)] and str(file) in result["notes"][0]


def test_files_past_the_limit_are_read_in_place_or_else_named(tmp_path):
    user = User(tmp_path)
    for number in range(3000):
        user.has(f"bakery/orders/{number}", "")
    user.has("bakery/people/wren.text", PERSONA)
    user.has("bakery/bot.py", bot('open("people/wren.text").read()'))
    assert steps_that(user.rehearse(*BARE_BOT, *BOT_LINE), "lost") == ["resume"]
    unprotected = user.run(*BARE_BOT, *BOT_LINE, lacking=["mount", "landlock"])
    assert (unprotected.returncode, str(user.project / "people") in unprotected.stderr) == (2, True)


def test_what_cannot_be_found_is_named_and_no_pass_and_can_be_asked_for(tmp_path):
    user = User(tmp_path)
    folder = user.has(".wren/self.yaml", PERSONA).parent
    user.has("bakery/bot.py", bot('open(os.path.expanduser("~/.wren/self.yaml")).read()'))
    done = user.run(*BARE_BOT, *BOT_LINE)
    assert (done.returncode, f"Left out of the copy: {folder}." in done.stdout) == (2, True)
    assert steps_that(user.rehearse("--copy", folder, *BARE_BOT, *BOT_LINE), "lost") == ["resume"]
