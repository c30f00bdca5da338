"""The cause of a loss and its fix, where the launch line, the files or the folder show them."""

from typing import NamedTuple

from ...core.harnesses import profile_of
from ...core.harnesses.folder import folder_of
from ...core.harnesses.words import filled, profiles_words, stock_name
from ...core.records.meant import Intended, is_mostly_unsent, is_unexpanded
from ...core.texts.wording import listing, ours, worded
from .meant import intended_for
from .memory import Situation
from .prompt import is_file
from .verdict import Difference

_LOAD_RULES = {
    "--bare": "Leave out --bare, or pass the file with --append-system-prompt-file.",
    "--setting-sources": "Add project to --setting-sources.",
}


class Explanation(NamedTuple):
    cause: str
    advice: str


def explain(situation: Situation, first: Difference, losses: list[Difference]) -> Explanation | None:
    if moved := _of_another_folder(situation, first):
        return moved
    intended = intended_for(situation, first)
    if intended is None:
        return None
    if not intended.path:
        return _of_flag(situation, intended, first)
    if intended.state == "link":
        title = situation.turn.reading.traits.title
        cause = worded("because {} is a symbolic link, which {} does not follow", intended.path, stock_name(title))
        return Explanation(cause, ours("Replace the link with a copy of the file."))
    if intended.state == "absent" or not intended.text:
        return _of_files_gone(situation, losses)
    if over := _of_total_limit(situation, first):
        return over
    if first.source is None and is_mostly_unsent(intended, situation.prompt.everything.flat):
        return _of_file_left_out(situation, intended, losses)
    return None


def _of_another_folder(situation: Situation, loss: Difference) -> Explanation | None:
    if not is_file(loss.key):
        return None
    home, here = situation.context.agent.record.folder, folder_of(situation.turn.call)
    if not home or not here or here == home:
        return None
    # A worktree is a place of the agent's too. Its own file is what went, if it ever had one.
    if loss.key.startswith(f"file:{here}/") and situation.has_had(loss.key):
        return None
    if situation.turn.reading.home:
        cause = worded("because its workspace is {}, not {}", here, home)
        if loss.source and loss.source.is_template:
            cause = worded("{}, and holds a stock template", cause)
        return Explanation(cause, worded("Set the agent's workspace back to {}.", home))
    if not loss.key.startswith(f"file:{home}/"):
        return None
    return Explanation(worded("because it ran in {}, not in {}", here, home), worded("Start it in {}.", home))


def _of_flag(situation: Situation, flag: Intended, loss: Difference) -> Explanation | None:
    if not flag.text.strip():
        return Explanation(
            ours("because the flag was given an empty text"), ours("Check the file or variable that it comes from.")
        )
    if is_unexpanded(flag.text):
        return Explanation(
            ours("because the flag was given a command or variable that no shell expanded"),
            ours("Launch it through a shell, with that argument in double quotes."),
        )
    meant = situation.turn.meant
    if meant and meant.resumes and situation.turn.reading.replays_prompt and not loss.source:
        return Explanation(
            ours("because a resumed session replays the prompt that it began with"),
            ours("Resume it once with the flag and the message /compact, or start a new session."),
        )
    return None


def _files_among(situation: Situation, losses: list[Difference]) -> list[Intended]:
    found = (intended_for(situation, loss) for loss in losses)
    return [intended for intended in found if intended and intended.path]


def _of_files_gone(situation: Situation, losses: list[Difference]) -> Explanation:
    gone = [file for file in _files_among(situation, losses) if file.state != "link" and not file.text]
    names, folder = listing([stock_name(file.name) for file in gone], most=8), gone[0].path.rpartition("/")[0]
    how = "deleted" if all(file.state == "absent" for file in gone) else "emptied or deleted"
    if len(gone) == 1:
        cause = worded("because {} was {}", gone[0].path, ours("deleted" if gone[0].state == "absent" else "emptied"))
    else:
        cause = worded("because they were {} in {}", ours(how), folder)
    if gone[0].commit:
        cause = worded("{} in commit {}", cause, gone[0].commit)
    return Explanation(cause, worded("Put {} back in {}.", names, folder))


def _of_total_limit(situation: Situation, loss: Difference) -> Explanation | None:
    """A file is dropped, or cut though it is within its own limit, once those before it have used up the room."""
    meant, loading = situation.turn.meant, profile_of(situation.turn.reading.harness).loading
    intended = intended_for(situation, loss)
    if meant is None or intended is None or not loading.total_limit_advice:
        return None
    cut = [source for source in situation.prompt.sources.values() if source.is_cut]
    is_squeezed = loss.source is None or (loss.source.is_cut and len(intended.text) < loading.least_file_limit)
    total = sum(len(file.text) for file in meant.sources)
    if not is_squeezed or not (cut or total > loading.total_limit):
        return None
    largest = max(meant.sources, key=lambda file: len(file.text))
    cause = worded("because the workspace's files, {:,} characters together, are over the harness's total limit", total)
    return Explanation(cause, filled(loading.total_limit_advice, name=largest.name))


def _of_file_left_out(situation: Situation, file: Intended, losses: list[Difference]) -> Explanation:
    meant, reading = situation.turn.meant, situation.turn.reading
    assert meant is not None
    if file.is_scoped:
        return Explanation(
            ours("because its front matter has paths:, so it loads only once a matching file is read"),
            worded("Remove paths: from the front matter of {}, if the rule is always to hold.", file.path),
        )
    if option := meant.keeps_rules_out:
        cause = worded("because {} keeps {} out", ours(option), stock_name(file.name))
        return Explanation(cause, ours(_LOAD_RULES[option]))
    if reading.installation.endswith(" sdk"):
        return Explanation(
            worded("though {} is there: the Agent SDK and --bare load no rule file unless asked", file.path),
            ours('Add "project" to the SDK\'s settingSources, or leave out --bare.'),
        )
    there = [stock_name(one.name) for one in _files_among(situation, losses) if one.text]
    is_ = ours("is" if len(there) == 1 else "are")
    cause = worded("though {} {} still in {}", listing(there, most=8), is_, file.path.rpartition("/")[0])
    return Explanation(cause, profiles_words(profile_of(reading.harness).loading.left_out_advice))
