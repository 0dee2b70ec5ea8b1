"""Failures that the user can fix. Each message is one line; the command line prints it and exits with status 2."""


class World360Error(Exception):
    """Base of every error that names its own cause."""


class InputError(World360Error, ValueError):
    """A file, array or option that cannot be used."""


class OutputError(World360Error):
    """A folder or file that cannot be written, or that holds other work."""


class ModelError(World360Error):
    """A model that is missing, of the wrong class, or too large for this machine."""


class StreamError(World360Error):
    """An endpoint that cannot be used."""


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough for one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
