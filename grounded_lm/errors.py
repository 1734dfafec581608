"""The one exception that stands for a mistake that the user can put right."""


class UserError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""
