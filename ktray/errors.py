"""Errors that the command line shows as a message, without a traceback."""


class KtrayError(Exception):
    """Something that ktray can explain in a few lines."""

    exit_code = 1


class InputError(KtrayError):
    """A mistake in a flag, a setting or a file. The message says what to do next."""

    exit_code = 2


class StorageError(KtrayError):
    """A file could not be read or written."""


class Interrupted(KtrayError):
    """A search was stopped on request, and can be resumed."""

    exit_code = 130
