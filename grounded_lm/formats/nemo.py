"""NeMo's n-best rows, which name no utterance and are dealt out in the manifest's order."""

import itertools
from collections.abc import Sequence

from grounded_lm.errors import UserError
from grounded_lm.formats.archives import Scored
from grounded_lm.formats.nbest import Utterance


def _overlap(first: str, second: str) -> float:
    """The share of words that two texts have in common."""
    own, other = set(first.split()), set(second.split())
    return len(own & other) / max(len(own | other), 1)


def _edge_overlaps(before: Scored, after: Scored) -> tuple[float, float]:
    """How like each other the rows are at which two lists meet, and how like their own lists."""
    last, first = before[-1][0], after[0][0]
    within = min(_overlap(before[0][0], last), _overlap(first, after[-1][0]))
    return _overlap(last, first), within


def _texts_straddle(lists: Sequence[Scored]) -> bool:
    """Whether rows at the edges of lists are often more like the neighbour than their own list."""
    straddling = 0
    for before, after in itertools.pairwise(lists):
        across, within = _edge_overlaps(before, after)
        last_text, _ = before[-1]
        if len(last_text.split()) > 2 and across >= 0.5 and within < 0.25:
            straddling += 1
    return straddling > (len(lists) - 1) / 10


def _rises(scored: Scored, costs: bool) -> list[int]:
    """The rows that score better than the row before. In sorted lists, a new list begins there."""
    scores = [-score if costs else score for _, score in scored]
    return [index for index in range(1, len(scores)) if scores[index] > scores[index - 1]]


def _texts_fit(lists: Sequence[Scored]) -> bool:
    """Whether each row at the edge of a list is more like its own list than like the next."""
    for before, after in itertools.pairwise(lists):
        across, within = _edge_overlaps(before, after)
        if across >= within:
            return False
    return True


def deal(scored: Scored, ids: Sequence[str], path: str, costs: bool) -> list[Utterance]:
    """Gives each id the same number of rows, unless the lists seem to differ in length."""
    advice = "If the lists differ in length, add a header and an id to each row: id, text, score."
    size, left_over = divmod(len(scored), len(ids))
    if left_over:
        raise UserError(
            f"the {len(scored):,} rows of {path} do not divide evenly among the {len(ids):,} "
            f"utterances of its manifest. Give the manifest that was decoded. {advice}"
        )
    lists = [scored[start : start + size] for start in range(0, len(scored), size)]
    rises = _rises(scored, costs)
    even_by_score = rises == list(range(size, len(scored), size))
    uneven_by_score = len(rises) == len(ids) - 1 and not _texts_fit(lists)
    if not even_by_score and (uneven_by_score or _texts_straddle(lists)):
        raise UserError(
            f"{path} does not seem to hold {size} rows for each utterance: by their words or the "
            f"order of their scores, some rows belong to a neighbour. {advice}"
        )
    return [Utterance(id, hypotheses) for id, hypotheses in zip(ids, lists, strict=True)]
