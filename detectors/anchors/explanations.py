"""The cause of a loss and its fix, where the launch line, the files or the folder show them."""

from typing import NamedTuple

from ...core.harnesses import profile_of
from ...core.harnesses.folder import folder_of
from ...core.records.meant import Intended, is_mostly_unsent, is_unexpanded
from ...core.texts.text import listed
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
        cause = f"because {intended.path} is a symbolic link, which {title} does not follow"
        return Explanation(cause, "Replace the link with a copy of the file.")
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
        cause = f"because its workspace is {here}, not {home}"
        if loss.source and loss.source.is_template:
            cause += ", and holds a stock template"
        return Explanation(cause, f"Set the agent's workspace back to {home}.")
    if not loss.key.startswith(f"file:{home}/"):
        return None
    return Explanation(f"because it ran in {here}, not in {home}", f"Start it in {home}.")


def _of_flag(situation: Situation, flag: Intended, loss: Difference) -> Explanation | None:
    if not flag.text.strip():
        return Explanation("because the flag was given an empty text", "Check the file or variable that it comes from.")
    if is_unexpanded(flag.text):
        return Explanation(
            "because the flag was given a command or variable that no shell expanded",
            "Launch it through a shell, with that argument in double quotes.",
        )
    meant = situation.turn.meant
    if meant and meant.resumes and situation.turn.reading.replays_prompt and not loss.source:
        return Explanation(
            "because a resumed session replays the prompt that it began with",
            "Resume it once with the flag and the message /compact, or start a new session.",
        )
    return None


def _files_among(situation: Situation, losses: list[Difference]) -> list[Intended]:
    found = (intended_for(situation, loss) for loss in losses)
    return [intended for intended in found if intended and intended.path]


def _of_files_gone(situation: Situation, losses: list[Difference]) -> Explanation:
    gone = [file for file in _files_among(situation, losses) if file.state != "link" and not file.text]
    names, folder = listed([file.name for file in gone], most=8), gone[0].path.rpartition("/")[0]
    how = "deleted" if all(file.state == "absent" for file in gone) else "emptied or deleted"
    if len(gone) == 1:
        cause = f"because {gone[0].path} was {'deleted' if gone[0].state == 'absent' else 'emptied'}"
    else:
        cause = f"because they were {how} in {folder}"
    if gone[0].commit:
        cause += f" in commit {gone[0].commit}"
    return Explanation(cause, f"Put {names} back in {folder}.")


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
    cause = f"because the workspace's files, {total:,} characters together, are over the harness's total limit"
    return Explanation(cause, loading.total_limit_advice.format(name=largest.name))


def _of_file_left_out(situation: Situation, file: Intended, losses: list[Difference]) -> Explanation:
    meant, reading = situation.turn.meant, situation.turn.reading
    assert meant is not None
    if file.is_scoped:
        return Explanation(
            "because its front matter has paths:, so it loads only once a matching file is read",
            f"Remove paths: from the front matter of {file.path}, if the rule is always to hold.",
        )
    if option := meant.keeps_rules_out:
        return Explanation(f"because {option} keeps {file.name} out", _LOAD_RULES[option])
    if reading.installation.endswith(" sdk"):
        return Explanation(
            f"though {file.path} is there: the Agent SDK and --bare load no rule file unless asked",
            'Add "project" to the SDK\'s settingSources, or leave out --bare.',
        )
    there = [one.name for one in _files_among(situation, losses) if one.text]
    cause = (
        f"though {listed(there, most=8)} {'is' if len(there) == 1 else 'are'} still in {file.path.rpartition('/')[0]}"
    )
    return Explanation(cause, profile_of(reading.harness).loading.left_out_advice)
