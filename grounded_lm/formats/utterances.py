"""What `rescore` reads and writes: lists with their references and places, and transcripts."""

import csv
import dataclasses
import io
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.formats import archives, cues, nemo, rows, spoken, subtitle_output, suffixes
from grounded_lm.formats import columns as column_names
from grounded_lm.formats import nbest as layouts
from grounded_lm.formats.nbest import Utterance
from grounded_lm.formats.references import References, read_segments
from grounded_lm.formats.rows import Source
from grounded_lm.formats.times import Span
from grounded_lm.storage import files

_NOT_WRITTEN = (
    *suffixes.SUBTITLE_SUFFIXES,
    *suffixes.OTHER_SUBTITLES,
    *suffixes.PARQUET_SUFFIXES,
    *suffixes.WORKBOOK_SUFFIXES,
)


def best_first(utterance: Utterance, costs: bool = False) -> Utterance:
    """Sorts by score, keeps the best of duplicates and drops hypotheses with an infinite score."""
    sign = -1 if costs else 1
    best: dict[str, float] = {}
    for text, score in sorted(utterance.hypotheses, key=lambda pair: -sign * pair[1]):
        if math.isfinite(score):
            best.setdefault(text, sign * score)
    return dataclasses.replace(utterance, hypotheses=list(best.items()))


def _cleaned(utterance: Utterance, speakers: Collection[str]) -> Utterance:
    hypotheses = []
    word_times: dict[str, Sequence[float]] = {}
    for raw, score in utterance.hypotheses:
        text = spoken.clean_hypothesis(cues.STAMP.sub("", raw), speakers)
        hypotheses.append((text, score))
        if cues.STAMP.search(raw) and text not in word_times:
            cue = cues.timed(cues.RawCue(utterance.place.start, math.inf, raw), speakers)
            if cue.text == text:
                word_times[text] = cue.times_at_spaces()
    reference = utterance.reference and spoken.clean_hypothesis(utterance.reference, speakers)
    return Utterance(utterance.id, hypotheses, reference, utterance.span, word_times)


def _are_numbers(texts: Collection[str]) -> bool:
    words = " ".join(texts).split()
    return bool(words) and all(word.isdecimal() for word in words)


def _in_words(lists: list[Utterance], truths: list[str], source: Source) -> list[Utterance]:
    """Kaldi writes the numbers of words in its symbol table, unless it is told otherwise."""
    texts = [text for utterance in lists for text in utterance.texts]
    if not _are_numbers(texts):
        if len(truths) > 1 and _are_numbers(truths) and not re.search(r"\d", " ".join(texts)):
            raise UserError(
                f"the references of {source.path} are all numbers, and its hypotheses hold none. "
                "If they are symbol numbers, convert them with Kaldi's int2sym.pl."
            )
        return lists
    numbers = set(" ".join(texts).split())
    symbols = archives.read_symbols(source)
    if not numbers <= symbols.keys():
        spoken_numbers = _are_numbers(truths) if truths else not source.is_folder
        if spoken_numbers:
            return lists
        raise UserError(
            f"{source.path} holds symbol numbers, such as {min(numbers)}, for words. Convert "
            "them with Kaldi's int2sym.pl, or put their words.txt in the folder of the lists."
        )
    spelled = []
    for utterance in lists:
        hypotheses = []
        for text, score in utterance.hypotheses:
            hypotheses.append((" ".join(symbols[number] for number in text.split()), score))
        spelled.append(dataclasses.replace(utterance, hypotheses=hypotheses))
    return spelled


def _by_id(lists: Sequence[Utterance], source: Source, costs: bool) -> dict[str, Utterance]:
    """Checks, cleans and sorts the lists."""
    speakers = spoken.find_speakers([utterance.texts[0] for utterance in lists])
    speakers |= spoken.find_speakers([utterance.reference or "" for utterance in lists])
    best = min if costs else max
    found: dict[str, Utterance] = {}
    unsorted = 0
    for utterance in lists:
        if utterance.id in found:
            raise UserError(f"{source.path} lists the utterance {utterance.id!r} twice.")
        if len(utterance.hypotheses) > limits.MAX_HYPOTHESES:
            raise UserError(
                f"{source.path}: {utterance.id!r} has {len(utterance.hypotheses):,} hypotheses. "
                f"Keep the best {limits.MAX_HYPOTHESES:,}."
            )
        unsorted += utterance.scores[0] != best(utterance.scores)
        found[utterance.id] = best_first(_cleaned(utterance, speakers), costs)
    if not found:
        raise UserError(f"{source.path} holds no n-best lists.")
    if unsorted:
        source.note(
            f"{source.path}: in {unsorted:,} of {len(found):,} lists the first hypothesis does not "
            "have the best score, which is taken as the first pass. Check --costs and "
            "--acoustic_scale."
        )
    return found


def _add_references(lists: dict[str, Utterance], truths: References, source: Source) -> None:
    """An utterance that only the references name gets an empty list: its words are deleted."""
    if lists.keys().isdisjoint(truths.by_id):
        raise UserError(
            f"{truths.path} has none of the utterance ids of {source.path}. It has "
            f"{rows.some(list(truths.by_id))}, and the lists have {rows.some(list(lists))}."
        )
    truths.require_plain_layout(lists)
    undecoded = [id for id in truths.by_id if id not in lists]
    if undecoded:
        source.note(f"{source.path} lacks {rows.some(undecoded)}, whose words count as deleted.")
    for id, (text, span) in truths.by_id.items():
        utterance = lists.get(id, Utterance(id, []))
        lists[id] = dataclasses.replace(utterance, reference=text, span=utterance.span or span)


def _read(
    source: Source, references: str | None, acoustic_scale: float, costs: bool
) -> list[Utterance]:
    given = layouts.read(source, acoustic_scale, costs)
    truths = References(source.at(references)) if references else None
    if given and not given[0].id:
        if truths is None:
            raise UserError(
                f"{source.path} has NeMo's layout, which names no utterances. Give its manifest."
            )
        given = nemo.deal(given[0].hypotheses, list(truths.by_id), source.path, costs)
    said_texts = [utterance.reference for utterance in given if utterance.reference]
    if truths:
        said_texts = [reference.text for reference in truths.by_id.values() if reference.text]
    lists = _by_id(_in_words(given, said_texts, source), source, costs)
    if truths:
        _add_references(lists, truths, source)
    return list(lists.values())


def _placed(utterances: Sequence[Utterance], spans: Mapping[str, Span]) -> list[Utterance]:
    placed = []
    for utterance in utterances:
        span = spans.get(utterance.id, utterance.span)
        placed.append(dataclasses.replace(utterance, span=span))
    return placed


def read(
    nbest: str,
    references: str | None = None,
    tune_on: str | None = None,
    tune_references: str | None = None,
    segments: Sequence[str] = (),
    columns: str | Mapping[str, str] | None = None,
    acoustic_scale: float = 1.0,
    costs: bool = False,
    note: Callable[[str], None] = lambda message: None,
) -> tuple[list[Utterance], list[Utterance]]:
    """The utterances to rescore and those to tune on, cleaned, each with its best text first."""
    usage = column_names.Usage()
    source = Source(nbest, note=note, columns=column_names.parse(columns), usage=usage)
    test = _read(source, references, acoustic_scale, costs)
    development = []
    if tune_on:
        development = _read(source.at(tune_on), tune_references, acoustic_scale, costs)
    ids = [utterance.id for utterance in test + development]
    spans = read_segments([source.at(path) for path in segments], ids)
    usage.require_all_used(source.columns)
    test, development = _placed(test, spans), _placed(development, spans)
    unplaced = [utterance.id for utterance in test + development if not utterance.span]
    if segments and unplaced:
        note(f"--segments does not place {rows.some(unplaced)}.")
    return test, development


def check_output(path: str, utterances: Sequence[Utterance]) -> None:
    """Says, before any work is done, if `write` would not be able to write this file."""
    files.require_absent(path)
    suffix = rows.suffix(path)
    if suffix in (".srt", ".vtt"):
        recordings = sorted({utterance.place.recording for utterance in utterances})
        untimed = [utterance.id for utterance in utterances if utterance.place.end is None]
        if untimed:
            raise UserError(
                f"{path} would be subtitles, but {rows.some(untimed)} have no end time. "
                "Give --segments, or a name that ends in .txt."
            )
        if len(recordings) > 1:
            raise UserError(
                f"{path} would be the subtitles of one video, but the utterances are of "
                f"{rows.some(recordings)}. Rescore each alone, or give a name that ends in .jsonl."
            )
    elif suffix in _NOT_WRITTEN:
        raise UserError(
            f"{path}: {suffix} is not written. Choose .txt, .csv, .json, .jsonl, .srt or .vtt."
        )


def _as_object(utterance: Utterance, text: str) -> dict[str, Any]:
    row: dict[str, Any] = {"id": utterance.id, "text": text}
    if utterance.span:
        row |= {"video": utterance.span.recording, "start": utterance.span.start}
        row["end"] = utterance.span.end
    return row


def _csv_line(*cells: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless a space comes first."""
    inert = [f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell for cell in cells]
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(inert)
    return line.getvalue()


def _lines(suffix: str, pairs: Sequence[tuple[Utterance, str]]) -> Iterable[str]:
    if suffix in (".srt", ".vtt"):
        timed = [(u.place.start, u.place.end or 0.0, text) for u, text in pairs]
        return subtitle_output.lines(sorted(timed), suffix[1:])
    if suffix == ".csv":
        return ["id,text", *(_csv_line(utterance.id, text) for utterance, text in pairs)]
    if suffix in suffixes.JSON_SUFFIXES:
        objects = [_as_object(utterance, text) for utterance, text in pairs]
        if suffix == ".json":
            return [json.dumps(objects, ensure_ascii=False, indent=1)]
        return [json.dumps(row, ensure_ascii=False) for row in objects]
    return [f"{utterance.id}\t{text}" for utterance, text in pairs]


def write(path: str, utterances: Sequence[Utterance], texts: Sequence[str]) -> None:
    """Writes a new file of transcripts, in the layout that its suffix names."""
    check_output(path, utterances)
    pairs = list(zip(utterances, texts, strict=True))
    files.write_lines(path, _lines(rows.suffix(path), pairs), replace=False)
