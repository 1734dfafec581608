"""Checks a source's rows and divides them into parts, the units of work that Beam hands out."""

import contextlib
import itertools
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from beam_pipelines import splits
from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.formats import feature_files, media, rows
from grounded_lm.formats.rows import Row

MAX_TEXTS_PER_CLIP = 10_000
_TEXT_ROWS_PER_PART = 20_000
_MEDIA_ROWS_PER_PART = 2_000
_FILES_PER_PART = 64


def source_hash(row: Row) -> int:
    """What decides a row's split. Copies of one line of plain text stay together."""
    return splits.stable_hash(row.source_id or row.texts[0])


def _tidy(row: Row) -> Row:
    """Drops texts without words, and refuses those past the limit."""
    texts, times = [], []
    for text, word_times in itertools.zip_longest(row.texts, row.word_times, fillvalue=()):
        content = " ".join(str(text).split()).encode(errors="replace")
        if len(content) > limits.MAX_TEXT_BYTES:
            raise UserError(
                f"{row.where}: a text of {len(content):,} bytes is over the limit of "
                f"{limits.MAX_TEXT_BYTES:,}. Split it into sentences or paragraphs."
            )
        if rows.has_words(text := content.decode()):
            texts.append(text)
            times.append(word_times)
    return row._replace(texts=texts, word_times=times)


def _merge(group: Sequence[Row]) -> Row:
    row = group[0]
    if len(group) > 1:
        texts = [text for member in group for text in member.texts]
        times = [times for member in group for times in member.word_times]
        row = row._replace(texts=texts, word_times=times)
    if len(row.texts) > MAX_TEXTS_PER_CLIP:
        raise UserError(
            f"{row.where}: {row.id} has {len(row.texts):,} texts, over the limit of "
            f"{MAX_TEXTS_PER_CLIP:,} for one id."
        )
    return row if row.texts or row.problem else row._replace(problem="it has no text")


class Plan(contextlib.AbstractContextManager["Plan"]):
    """A source's rows, sorted by video in a temporary database so that memory stays flat."""

    def __init__(self, source: Iterable[Row], finder: media.Finder | None) -> None:
        """Without a `finder`, only the texts are kept."""
        self.texts = 0
        self.examples: dict[str, Row] = {}  # The first row with "video", "features", a "problem".
        self.names_media = False
        self.reader_problem = ""
        self.sources: set[int] = set()  # Of rows without a split, up to ENOUGH_SOURCES.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE rows (media, id, place, row)")
        entries = (self._entry(self._locate(_tidy(row), finder)) for row in source)
        try:
            self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", entries)
            self._require_distinct_ids()
        except sqlite3.OperationalError as error:
            raise UserError(f"the rows cannot be sorted: {error}. Set TMPDIR.") from error

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def _locate(self, row: Row, finder: media.Finder | None) -> Row:
        self.reader_problem = self.reader_problem or row.problem
        if not row.media:
            return row
        if finder is None:
            return row._replace(media="", source_id=row.source_id or row.media, problem="")
        self.names_media = True
        address, problem = ("", row.problem) if row.problem else finder.find(row.media)
        if address:
            self.examples.setdefault(
                "features" if feature_files.is_features(address) else "video", row
            )
        source_id = row.source_id or media.bare_name(row.media.removeprefix("./"))
        return row._replace(media=address, source_id=source_id, problem=problem)

    def _entry(self, row: Row) -> tuple[bytes, bytes, str, str]:
        self.texts += len(row.texts)
        if row.problem:
            self.examples.setdefault("problem", row)
        elif row.texts and not row.split and len(self.sources) < splits.ENOUGH_SOURCES:
            self.sources.add(source_hash(row))
        name = row.id.encode(errors="replace")
        place = ascii((row.media, row.start, row.end, row.split))
        return row.media.encode(errors="backslashreplace"), name, place, json.dumps(row)

    def _require_distinct_ids(self) -> None:
        clash = "SELECT id FROM rows GROUP BY id HAVING min(place) != max(place) LIMIT 1"
        query = (
            f"SELECT row, min(rowid) AS n FROM rows WHERE id = ({clash}) GROUP BY place ORDER BY n"
        )
        if found := self._database.execute(query).fetchmany(2):
            first, second = (Row(*json.loads(row)) for row, _ in found)
            raise UserError(
                f"{second.where}: the id {second.id!r} has another video, time or split at "
                f"{first.where}. Give each segment its own id, or leave the ids out."
            )

    def rows(self) -> Iterator[Row]:
        """One row for each id, with those of a video together."""
        found = self._database.execute("SELECT id, row FROM rows ORDER BY media, id, rowid")
        for _, group in itertools.groupby(found, lambda entry: entry[0]):
            yield _merge([Row(*json.loads(row)) for _, row in group])

    def parts(self, at_least: int) -> Iterator[list[Row]]:
        """Runs of rows that never divide a video: `at_least` of them, given enough videos."""
        [files] = self._database.execute("SELECT count(DISTINCT media) FROM rows").fetchone()
        most_files = min(math.ceil(files / at_least), _FILES_PER_PART)
        part: list[Row] = []
        count = 0
        for row in self.rows():
            new_file = bool(row.media) and (not part or row.media != part[-1].media)
            if new_file:
                full = count >= most_files or len(part) >= _MEDIA_ROWS_PER_PART
            else:
                full = not row.media and len(part) >= _TEXT_ROWS_PER_PART
            if full:
                yield part
                part, count = [], 0
            part.append(row)
            count += new_file
        if part:
            yield part
