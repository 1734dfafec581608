"""The sentences that `score` is given in a file."""

from collections.abc import Mapping

from grounded_lm.formats.rows import Source


def read(path: str, columns: str | Mapping[str, str] | None = None) -> list[tuple[str, str]]:
    """Each sentence after its place in the file."""
    return list(Source(path).numbered())
