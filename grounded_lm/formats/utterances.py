"""What `rescore` reads and writes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from grounded_lm.formats import archives
from grounded_lm.formats import nbest as layouts
from grounded_lm.formats.nbest import Utterance
from grounded_lm.storage import files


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
    """The utterances to rescore and those to tune on, each with its best hypothesis first."""
    spans = {id: span for path in segments for id, span in archives.read_segments(path).items()}

    def lists(path: str, truths: str | None) -> list[Utterance]:
        found = [layouts.best_first(u, costs) for u in layouts.read(path, truths, acoustic_scale)]
        return [dataclasses.replace(u, span=spans.get(u.id, u.span)) for u in found]

    return lists(nbest, references), lists(tune_on, tune_references) if tune_on else []


def check_output(path: str, utterances: Sequence[Utterance]) -> None:
    files.require_absent(path)


def write(path: str, utterances: Sequence[Utterance], texts: Sequence[str]) -> None:
    files.write_lines(path, (f"{u.id}\t{t}" for u, t in zip(utterances, texts, strict=True)))
