"""A source's rows, checked, matched with their videos, and sorted on disk to keep memory flat."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.formats import feature_files, media, rows
from grounded_lm.formats.rows import Row
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files


def is_stills(address: str) -> bool:
    """Whether a row's video is a folder of pictures."""
    return not address.lower().endswith(VIDEO_SUFFIXES) and files.is_folder(address)


def _tidy(row: Row) -> Row:
    """Drops texts without words, and refuses those past the limit."""
    texts, times, offsets = [], [], []
    entries: Iterable[Any] = itertools.zip_longest(
        row.texts, row.word_times, row.word_offsets, fillvalue=()
    )
    for text, word_times, word_offsets in entries:
        content = " ".join(text.split()).encode(errors="replace")
        if len(content) > limits.MAX_TEXT_BYTES:
            raise UserError(
                f"{row.where}: a text of {len(content):,} bytes is over the limit of "
                f"{limits.MAX_TEXT_BYTES:,}. Split it into sentences or paragraphs."
            )
        text = content.decode()
        if rows.has_words(text):
            texts.append(text)
            times.append(word_times)
            offsets.append(word_offsets)
    return row._replace(texts=texts, word_times=times, word_offsets=offsets)


def _merge(group: Sequence[Row]) -> Row:
    """One row for all that share an id."""
    row = group[0]
    if len(group) > 1:
        texts: list[str] = []
        times: list[Sequence[float]] = []
        offsets: list[Sequence[int]] = []
        for member in group:
            texts += member.texts
            times += member.word_times
            offsets += member.word_offsets
        row = row._replace(texts=texts, word_times=times, word_offsets=offsets)
    if len(row.texts) > limits.MAX_TEXTS_PER_CLIP:
        raise UserError(
            f"{row.where}: {row.id} has {len(row.texts):,} texts, over the limit of "
            f"{limits.MAX_TEXTS_PER_CLIP:,} for one id."
        )
    if not row.texts and not row.problem:
        return row._replace(problem="it has no text")
    return row


@contextlib.contextmanager
def _sorting() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(f"the rows cannot be sorted: {error}. Set TMPDIR.") from error


class SortedRows:
    """Yields one row for each id, with those of a video together."""

    def __init__(self, source: Iterable[Row], finder: media.Finder | None) -> None:
        """Without a `finder`, only the texts are kept."""
        self.texts = 0
        self.names_media = False
        self.reader_problem = ""
        # The first row of each kind.
        self.with_video: Row | None = None
        self.with_features: Row | None = None
        self.with_timed_stills: Row | None = None
        self.with_problem: Row | None = None
        self._database = sqlite3.connect("")  # A temporary file.
        self._database.execute("CREATE TABLE rows (media, id, place, row)")
        entries = (self._entry(self._locate(_tidy(row), finder)) for row in source)
        with _sorting():
            self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", entries)
            self._require_distinct_ids()

    def close(self) -> None:
        self._database.close()

    def _locate(self, row: Row, finder: media.Finder | None) -> Row:
        self.reader_problem = self.reader_problem or row.problem
        if not row.media:
            return row
        source_id = row.source_id or media.bare_name(row.media.removeprefix("./"))
        if finder is None:
            return row._replace(media="", source_id=source_id, problem="")
        self.names_media = True
        if row.problem:
            return row._replace(media="", source_id=source_id)
        address, problem = finder.find(row.media)
        if address and feature_files.is_features(address):
            self.with_features = self.with_features or row
        elif address:
            self.with_video = self.with_video or row
            is_timed = row.start or row.end is not None or any(row.word_times)
            if is_timed and not self.with_timed_stills and is_stills(address):
                self.with_timed_stills = row
        return row._replace(media=address, source_id=source_id, problem=problem)

    def _entry(self, row: Row) -> tuple[bytes, bytes, str, str]:
        self.texts += len(row.texts)
        if row.problem:
            self.with_problem = self.with_problem or row
        name = row.id.encode(errors="replace")
        place = ascii((row.media, row.start, row.end, row.split))
        return row.media.encode(errors="backslashreplace"), name, place, json.dumps(row)

    def _require_distinct_ids(self) -> None:
        query = """
            SELECT row, min(rowid) AS first FROM rows
            WHERE id = (SELECT id FROM rows GROUP BY id HAVING min(place) != max(place) LIMIT 1)
            GROUP BY place ORDER BY first
        """
        clashing = self._database.execute(query).fetchmany(2)
        if clashing:
            first, second = (Row(*json.loads(row)) for row, _ in clashing)
            raise UserError(
                f"{second.where}: the id {second.id!r} has another video, time or split at "
                f"{first.where}. Give each segment its own id, or leave the ids out."
            )

    def count_media(self) -> int:
        with _sorting():
            [count] = self._database.execute("SELECT count(DISTINCT media) FROM rows").fetchone()
        return int(count)

    def __iter__(self) -> Iterator[Row]:
        with _sorting():
            found = self._database.execute("SELECT id, row FROM rows ORDER BY media, id, rowid")
            for _, group in itertools.groupby(found, lambda entry: entry[0]):
                yield _merge([Row(*json.loads(row)) for _, row in group])
