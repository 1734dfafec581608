"""Scores sentences against a video, piece by piece.

usage: grounded-lm score [--model=MODEL] [--video=FILE] SENTENCE...
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import model_flags
from grounded_lm.errors import UserError
from grounded_lm.formats import columns

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Predictor, Score
    from grounded_lm.video.sampling import Segment

VIDEO = flags.DEFINE_string("video", None, "A video or feature file. Without it, text alone.")
START = flags.DEFINE_float("start", 0.0, "Where in the video to start, in seconds.", lower_bound=0)
END = flags.DEFINE_float("end", None, "Where in the video to stop, in seconds.", lower_bound=0)
SENTENCES = flags.DEFINE_string("sentences", None, "A text file, a table or a subtitle file.")
COLUMNS = flags.DEFINE_string("columns", None, columns.HELP)
WORD_TIMES = flags.DEFINE_multi_string(
    "word_times",
    [],
    "The second of the video at which each word starts, such as 0.2,0.5,1.4. Give it once for "
    "each sentence, or once for all.",
)
PIECES = flags.DEFINE_bool("pieces", None, "Show each piece's score. Default: up to 20 sentences.")

_FEW = 20


def _sentences(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Returns each sentence after its location."""
    from grounded_lm.formats import sentences

    found = [(f"sentence {number}", text) for number, text in enumerate(arguments, 1)]
    if SENTENCES.value:
        found += sentences.read(SENTENCES.value, COLUMNS.value)
    elif COLUMNS.value:
        raise UserError("--columns needs --sentences.")
    if not found:
        raise UserError("there is nothing to score. Give sentences in quotes, or --sentences=FILE.")
    return found


def _word_times(num_sentences: int) -> list[list[float]]:
    """A list for each sentence, which is empty where it has no times."""
    lists = []
    for given in WORD_TIMES.value or [""]:
        try:
            lists.append([float(time) for time in given.replace(",", " ").split()])
        except ValueError:
            raise UserError(
                f"--word_times={given} is not a list of seconds like 0.2,1.4."
            ) from None
    if len(lists) == 1:
        return lists * num_sentences
    if len(lists) != num_sentences:
        raise UserError(f"--word_times was given {len(lists)} times for {num_sentences} sentences.")
    return lists


def _check_video_flags() -> None:
    if VIDEO.value:
        model_flags.require_media(VIDEO.value)
    elif START.present or END.present or WORD_TIMES.value:
        raise UserError("--start, --end and --word_times need --video.")
    if END.value is not None and not START.value < END.value:
        raise UserError("--end must come after --start.")


def _segment(model: "Predictor") -> "Segment | None":
    if not VIDEO.value:
        return None
    if model.features is None:
        cli.log(f"{model.name} is a text-only model, so the video changes nothing.")
        return None
    if WORD_TIMES.value and not model.description.aligned:
        cli.log(f"{model.name} sees the clip as a whole, so word times change nothing.")
    [segment] = model.reader.read(VIDEO.value, [(START.value, END.value)])
    return segment


def _by_piece(score: "Score", blind: "Score | None") -> str:
    """Lays a sentence out as in Table 3 of Anastasopoulos et al., with a column for each piece."""
    own = [*score.token_log_probs, score.log_prob]
    rows = [["log prob", *own]]
    if blind:
        base = [*blind.token_log_probs, blind.log_prob]
        gains = [seen - unseen for seen, unseen in zip(own, base, strict=True)]
        rows = [["with video", *own], ["without", *base], ["gain", *gains]]
    return cli.table(rows, ["", *score.tokens, "total"])


def main(arguments: list[str]) -> None:
    located = _sentences(arguments)
    texts = [text for _, text in located]
    times = _word_times(len(texts))
    _check_video_flags()
    model = model_flags.open_model(model_flags.is_video(VIDEO.value))
    from grounded_lm.serving.predictor import BadText

    segment = _segment(model)
    pieces = len(texts) <= _FEW if PIECES.value is None else PIECES.value
    try:
        if pieces or cli.JSON.value or WORD_TIMES.value:
            scores = model.score(texts, segment, times)
        else:
            [scores] = model.score_nbest([texts], [segment])
    except BadText as error:
        raise UserError(f"{located[texts.index(error.text)][0]}: {error}") from error

    unknown = sum(score.num_unknown > 0 for score in scores)
    if unknown and not cli.JSON.value:
        cli.log(
            f"{unknown} of {len(scores)} sentences have words that {model.name} cannot spell. Each "
            "counts as one [UNK], so those totals are too high to compare with the others."
        )
    if cli.JSON.value or not pieces:
        for score in scores:
            cli.show(vars(score), f"{score.log_prob:10.2f}  {score.text}")
    else:
        blind = [None] * len(texts) if segment is None else model.score(texts)
        print("\n\n".join(map(_by_piece, scores, blind)))


if __name__ == "__main__":
    model_flags.show_in_help()
    cli.run(main)
