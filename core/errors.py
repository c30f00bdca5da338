"""Errors that are the input's fault, not the program's."""


class UserError(Exception):
    """Bad input or usage. The message is one line with the cause and the mend; commands exit with status 2."""


class DecodeError(ValueError):
    """A body that cannot be read as a model call. The exchange is kept and counted as unparsed."""
