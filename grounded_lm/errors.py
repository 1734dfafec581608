"""The one exception that stands for a mistake that the user can put right."""


class UserError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""


class MediaError(UserError):
    """A video or feature file, or one segment of it, cannot be used."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} {self.reason}."
