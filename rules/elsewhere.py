"""Whether words of a rule file speak of another place than this working tree: another repository, or a user's own."""

import re

_OURS = r"(?:this|the|our|same|current|whole|entire|a|each|git|of|in|to|at|from|for|and|or)"
_ANOTHER_REPOSITORY = re.compile(
    rf"\b(?:in|into|of|from|to|under|inside|see|at) (?:the |our )?"
    rf"(?:(?!{_OURS} )\S+ ){{1,3}}repo(?:sitory|sitories|s)?\b"
    r"(?! (?:root|layer|pattern|class|interface|folder|directory))"
    r"|\b(?:separate|another|other|different|sibling|companion|upstream|external|downstream|that|its own)"
    r" (?:\S+ )?(?:repo(?:sitory|sitories|s)?|project|checkout|codebase)s?\b"
    r"|\brepo(?:sitory)?:? [`\[]?[\w.-]+/[\w.-]+"
    r"|\b(?:in|at) [`\[<]?(?:[\w./-]+`?]\()?(?:https?://)?git(?:hub|lab)\.com/"
    r"|\b(?:outside|not in|not part of) (?:of )?(?:this|the) (?:repo|project|tree|checkout)|\bsubmodules?\b"
    r"|(?:另一个|其他|别的|独立的?|上游)\S{0,12}(?:仓库|项目)",
    re.I,
)
_A_USERS_OWN = re.compile(
    r"\b(?:consumers?|consuming|downstream|end[- ]users?|customers? (?:can|install|run))\b"
    r"|\busers?(?:['’]s?\B|['’]s\b"
    r"|[- ](?:level|specific|config\w*|settings|projects?|home|defined|provided|supplied)\b)"
    r"|\busers (?:can|may|should|must|will|who|put|keep|set|edit|add|create|configure|install|run|store|write)\b"
    r"|\b(?:for|by|per)[- ]users?\b(?! [a-z])|\b(?:your|their) (?:own|home|machine|project|app\w*|config\w*|local)\b"
    r"|\b(?:home|config|data) (?:dir\w*|folder)\b|\b(?:target|generated|scaffolded|host) (?:project|app|repo)\w*"
    r"|(?<![\w~])~/|\$HOME\b|\bXDG_|%APPDATA%|用户(?:自己|的|目录|配置)|使用者",
    re.I,
)


def in_another_repository(text: str) -> bool:
    return bool(_ANOTHER_REPOSITORY.search(" ".join(text.split())))


def belongs_to_a_user(text: str) -> bool:
    return bool(_A_USERS_OWN.search(" ".join(text.split())))
