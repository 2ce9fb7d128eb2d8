"""The error that a user can mend."""


class InputError(Exception):
    """Bad input or usage. The command line prints the message alone and exits with status 2."""
