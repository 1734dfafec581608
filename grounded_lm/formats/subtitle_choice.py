"""Which of a video's subtitle files or tracks holds what is said."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence, Set

import langcodes

from grounded_lm.errors import UserError
from grounded_lm.formats import rows
from grounded_lm.formats.cues import Cue, is_unspaced
from grounded_lm.formats.rows import Source
from grounded_lm.formats.suffixes import TABLE_SUFFIXES
from grounded_lm.storage import files

_SAME_MOMENT = 0.5  # Seconds.
_SAME_SITTING = 60  # Seconds. Files that were written or copied together differ by less.
_SAME_LANGUAGE = 0.2  # A correction keeps more than this share of a transcript's word pairs.
# Among files with the same words: those that can hold word times come first.
_PREFERENCE = (".json", ".vtt", ".ass", ".ssa", ".srt")


@dataclasses.dataclass(frozen=True)
class Candidate:
    path: str  # Of the subtitle file, or of the video that holds the track.
    language: str
    flags: Set[str]  # Such as "forced" and "sdh".
    read: Callable[[], list[Cue]]


def _language(tag: str) -> str:
    """Maps "en-US", "eng" and "EN" to "en", and "und" (undetermined) to nothing."""
    code = re.split("[-_]", tag.strip().lower())[0]
    try:
        return langcodes.Language.get(code).language or ""
    except ValueError:
        return code


def _narrow(options: Sequence[Candidate], keep: Callable[[Candidate], bool]) -> Sequence[Candidate]:
    """Those that pass a test, or all if none does."""
    return [option for option in options if keep(option)] or options


def _is_raw(option: Candidate) -> bool:
    """Whether a file is a recogniser's own output, such as Whisper's JSON or TSV."""
    return rows.suffix(option.path) in TABLE_SUFFIXES


def _word_pairs(option: Candidate) -> set[tuple[str, str]]:
    """Each word with the next. In a script without spaces, each letter counts as a word."""
    text = " ".join(cue.text for cue in option.read()).lower()
    words = re.findall(r"\w" if is_unspaced(text) else r"\w+", text)
    return set(itertools.pairwise(["", *words, ""]))


def _with_corrections(raw: Sequence[Candidate], tagged: Sequence[Candidate]) -> list[Candidate]:
    """Beside talk.json, talk.en.srt may be its correction and talk.de.srt its translation."""
    heard = _word_pairs(raw[0])
    found = list(raw)
    for option in tagged:
        written = _word_pairs(option)
        if len(heard & written) > _SAME_LANGUAGE * len(heard):
            found.append(option)
    return found


def in_language(options: Sequence[Candidate], wanted: str, owner: str) -> Sequence[Candidate]:
    """A file without a language in its name is the video's own, unless another is asked for."""
    untagged = [option for option in options if not _language(option.language)]
    if wanted:
        tags = [tag.strip().lower() for tag in wanted.split(",")]
        languages = set(map(_language, tags)) - {""}
        matches = [option for option in options if _language(option.language) in languages]
        if all("forced" in option.flags for option in matches):
            matches += untagged
        regional = [tag for tag in tags if "-" in tag]  # Such as pt-BR.
        return _narrow(matches, lambda option: option.language.lower() in regional)
    whole = _narrow(options, lambda option: "forced" not in option.flags)
    if any(option in untagged for option in whole):
        tagged = [option for option in whole if option not in untagged]
        if tagged and all(map(_is_raw, untagged)):
            return _with_corrections(untagged, tagged)
        return untagged
    found = sorted({_language(option.language) for option in whole})
    if len(found) > 1:
        raise UserError(
            f"{owner} has subtitles in {', '.join(found)}. Choose one, as in --language={found[0]}."
        )
    return whole


def _text_and_starts(cues: Sequence[Cue]) -> tuple[str, dict[int, float]]:
    """A transcript without its spaces, and the time at each position where a cue starts."""
    text, starts = "", {}
    for cue in cues:
        starts[len(text)] = cue.start
        text += "".join(cue.text.split())
    return text, starts


def _agree(first: Sequence[Cue], second: Sequence[Cue]) -> bool:
    """Whether two transcripts say the same at the same times, however they are cut into cues."""
    text, starts = _text_and_starts(first)
    other_text, other_starts = _text_and_starts(second)
    shared = starts.keys() & other_starts.keys()
    on_time = all(abs(starts[at] - other_starts[at]) <= _SAME_MOMENT for at in shared)
    return text == other_text and on_time


def _rank(option: Candidate) -> int:
    suffix = rows.suffix(option.path)
    return _PREFERENCE.index(suffix) if suffix in _PREFERENCE else len(_PREFERENCE)


def _corrected(options: Sequence[Candidate]) -> Sequence[Candidate]:
    """People correct subtitles and not a recogniser's JSON or TSV, unless that is the newer."""
    raw = list(filter(_is_raw, options))
    subtitles = [option for option in options if option not in raw]
    if not raw or not subtitles:
        return options
    newest_raw = max(files.stamp(option.path)[1] for option in raw)
    newest_subtitles = max(files.stamp(option.path)[1] for option in subtitles)
    return options if newest_raw > newest_subtitles + _SAME_SITTING else subtitles


def _ambiguous(options: Sequence[Candidate], owner: str) -> UserError:
    paths = list(dict.fromkeys(option.path for option in options))
    if len(paths) == 1:
        return UserError(
            f"{owner} has {len(options)} subtitle tracks that differ, and none is the default. "
            "Save the right one beside the video as an SRT file."
        )
    last = options[-1]
    if len({rows.suffix(path) for path in paths}) > 1:
        flag = f"--format={rows.suffix(last.path)[1:]}"
    elif "-" in last.language:
        flag = f"--language={last.language}"
    else:
        flag = f"--source={last.path}"
    return UserError(
        f"{owner} has subtitles that differ: {', '.join(paths)}. "
        f"Choose, as in {flag}, or move the others away."
    )


def choose(options: Sequence[Candidate], owner: str, source: Source) -> tuple[str, list[Cue]]:
    """The path and the cues of the best of some candidates in one language."""
    # Forced subtitles translate a few foreign lines. Those for the deaf add sounds.
    options = _narrow(options, lambda option: "forced" not in option.flags)
    options = _narrow(options, lambda option: "default" in option.flags)
    options = _narrow(options, lambda option: not option.flags & {"sdh", "cc", "hi"})
    options = sorted(options, key=_rank)
    cues = {id(option): option.read() for option in options}
    options = _narrow(options, lambda option: bool(cues[id(option)]))

    def all_agree(some: Sequence[Candidate]) -> bool:
        return all(_agree(cues[id(some[0])], cues[id(other)]) for other in some[1:])

    if not all_agree(options):
        corrected = _corrected(options)
        if not all_agree(corrected):
            raise _ambiguous(options, owner)
        left_out = rows.some([option.path for option in options if option not in corrected])
        source.note(f"{corrected[0].path} is read, and not {left_out}, which differs from it.")
        options = corrected
    best = _narrow(options, lambda option: any(cue.word_times for cue in cues[id(option)]))[0]
    if "forced" in best.flags:
        source.note(f"{owner} has only forced subtitles, which leave most speech out.")
    return best.path, cues[id(best)]
