"""The error that users are meant to read."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""
