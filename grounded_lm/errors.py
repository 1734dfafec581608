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


class FileError(UserError):
    """The operating system or a bucket refused to read or write a file."""

    def __init__(self, message: str, is_lasting: bool = False) -> None:
        super().__init__(message)
        self.is_lasting = is_lasting  # The file is missing or forbidden: trying again is no use.
