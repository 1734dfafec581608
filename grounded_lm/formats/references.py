"""The tables that go with n-best lists: what was said, and where."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jiwer

from grounded_lm.errors import UserError
from grounded_lm.formats import columns, media, nbest, rows, spoken
from grounded_lm.formats.nbest import Utterance
from grounded_lm.formats.records import Record
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table
from grounded_lm.formats.times import Span

_UTTERANCES_SAMPLED = 100
_AUDIO = ["audio_filepath audio_path audio_file audio wav wav_filename"]
_REFERENCES = columns.Schema(
    fields={
        "reference": [nbest.REFERENCE, f"{columns.TEXT} words"],
        "id": nbest.ID,
        "audio": _AUDIO,
        "video": nbest.RECORDING,
        **columns.TIMES,
    },
    required=[["id", "audio", "video"], ["reference"]],
    also_chosen_as={"reference": "text"},
    order=["id", "reference"],
    spaced=True,
    keyed=True,
)
_SEGMENTS = columns.Schema(
    fields={"id": nbest.ID, "video": [*nbest.RECORDING, *_AUDIO, "reco rec"], **columns.TIMES},
    required=[["id"], ["video"]],
    order=["id", "video", "start", "end"],
    spaced=True,
)


def _words(text: str) -> list[str]:
    return [word.strip('.,:;?!"') for word in text.lower().split()]


def _errors(words: Sequence[str], hypotheses: Sequence[Sequence[str]]) -> int:
    """The fewest word errors among the best few hypotheses."""
    counts = []
    for hypothesis in hypotheses[:5]:
        found = jiwer.process_words(" ".join(words), " ".join(hypothesis))
        counts.append(found.substitutions + found.deletions + found.insertions)
    return min(counts)


class Reference(NamedTuple):
    text: str | None
    span: Span | None


def _text(record: Record, id: str) -> str | None:
    texts = record.strings("reference")
    if len(texts) > 1:
        raise UserError(f"{record.where}: {id!r} has {len(texts)} references. Give one.")
    return None if record.value("reference") is None else "".join(texts)


def _span(record: Record, id: str, recording: str) -> Span | None:
    """Where an utterance was spoken, unless that is simply the clip of its own name."""
    if record.has_times():
        span = nbest.span_of(record, recording or id)
    elif record.string("video") or not record.string("id"):
        span = Span(recording)
    else:
        return None
    return None if span == Span(id) else span


class References:
    """Kaldi's text archive, NeMo's manifest, or any table with an id and a text."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self._table = Table(source, _REFERENCES)
        self.by_id = self._read()
        if not self.by_id:
            raise UserError(f"{source.path} is empty.")
        speakers = spoken.find_speakers([text for text, _ in self.by_id.values() if text])
        for id, (text, span) in self.by_id.items():
            if text:
                self.by_id[id] = Reference(spoken.clean_hypothesis(text, speakers), span)

    def _read(self) -> dict[str, Reference]:
        records = list(self._table)
        paths = [record.string("video") or record.string("audio") for record in records]
        if any(paths):
            self._table.require_known_times()
        recordings = media.short_names(paths)
        by_id = {}
        seen: collections.Counter[str] = collections.Counter()
        for record, path in zip(records, paths, strict=True):
            id, recording = record.string("id"), recordings[path]
            if not id:
                name = recording.rpartition("/")[2]
                seen[name] += 1  # Utterances at different offsets share one audio file.
                id = name if seen[name] == 1 else f"{name}~{seen[name]}"
            if not id or id in by_id:
                raise UserError(f"{record.where}: the id {id!r} is blank, or is there twice.")
            by_id[id] = Reference(_text(record, id), _span(record, id, recording))
        return by_id

    def _require_no_title(self, lists: Mapping[str, Utterance]) -> None:
        first = next(iter(self.by_id))
        if first not in lists and not any(character.isdecimal() for character in first):
            raise UserError(
                f"{self.path} starts with {first!r}, which is in no list, so that "
                "line may be a title or a header. Delete it, or name its columns, as in "
                "--columns=id=NAME,reference=NAME. If it is an utterance, give "
                "--columns=reference=2."
            )

    def _require_no_speakers(self, lists: Mapping[str, Utterance]) -> None:
        """Looks for a column between the id and the text, which the hypotheses lack."""
        leading = []
        extra = unheard = 0
        for id, reference in itertools.islice(self.by_id.items(), _UTTERANCES_SAMPLED):
            words = _words(reference.text or "")
            if id not in lists or len(words) < 2 or not lists[id].hypotheses:
                continue
            heard = [_words(text) for text in lists[id].texts]
            leading.append(words[0])
            extra += _errors(words[1:], heard) < _errors(words, heard)
            unheard += all(words[0] not in hypothesis for hypothesis in heard)
        like_codes = all(re.search(r"[\d_]", word) for word in leading)
        mostly_extra = extra > 0.7 * len(leading) and (like_codes or len(leading) > 1)
        if mostly_extra or (like_codes and unheard == len(leading) > 2):
            raise UserError(
                f"{self.path}: the texts start with a word such as {leading[0]!r} that the "
                "hypotheses lack, so that may be a column of speakers or times. Say where the "
                "text starts, as in --columns=reference=3, or --columns=reference=2 to keep it."
            )

    def _require_no_last_column(self, lists: Mapping[str, Utterance]) -> None:
        """Looks for a code such as spk1 after every text, which no hypothesis has."""
        codes = []
        for id, reference in itertools.islice(self.by_id.items(), _UTTERANCES_SAMPLED):
            words = _words(reference.text or "")
            if id not in lists or len(words) < 2:
                continue
            is_heard = any(words[-1] in _words(text) for text in lists[id].texts)
            if is_heard or words[-1].isdecimal() or not re.search(r"[\d_]", words[-1]):
                return
            codes.append(words[-1])
        if len(codes) > 1:
            raise UserError(
                f"{self.path}: the texts end in a word such as {codes[0]!r} that the hypotheses "
                "lack, so that may be a column of speakers or times. Delete it, or give "
                "--columns=reference=2 to keep it."
            )

    def require_plain_layout(self, lists: Mapping[str, Utterance]) -> None:
        """Checks a file without a header against the lists, unless --columns lays it out."""
        layout = self._table.layout
        if layout and not layout.header_line and not self._table.is_chosen("reference"):
            self._require_no_title(lists)
            self._require_no_speakers(lists)
            self._require_no_last_column(lists)


def _read_segments(source: Source) -> dict[str, Span]:
    table = Table(source, _SEGMENTS)
    table.check_columns()
    table.require_known_times()
    spans = {}
    for record in table:
        id, recording = record.string("id"), record.string("video")
        lone_start = record.string("start") and not record.string("end")
        if not recording or (lone_start and table.layout and not table.layout.header_line):
            raise UserError(f"{record.where}: expected UTTERANCE RECORDING START END.")
        if id in spans:
            raise UserError(f"{record.where}: the utterance {id!r} is there twice.")
        spans[id] = nbest.span_of(record, recording)
    return spans


def read_segments(sources: Sequence[Source], ids: Sequence[str]) -> dict[str, Span]:
    """Kaldi's `segments` files, or tables like them. Each must place some of the utterances."""
    spans: dict[str, Span] = {}
    for source in sources:
        found = _read_segments(source)
        if found.keys().isdisjoint(ids):
            raise UserError(
                f"{source.path} places none of the utterances. It has the ids "
                f"{rows.some(list(found))}, and the lists have {rows.some(ids)}."
            )
        for id, span in found.items():
            if spans.setdefault(id, span) != span:
                raise UserError(f"{source.path} and an earlier --segments differ on {id!r}.")
    return spans
