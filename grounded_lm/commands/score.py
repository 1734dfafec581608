"""Scores sentences against a video, word piece by word piece.

usage: grounded-lm score --model=MODEL [--video=FILE] SENTENCE...
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import model_flags
from grounded_lm.errors import UserError
from grounded_lm.storage import files

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Score

VIDEO = flags.DEFINE_string("video", None, "A video or feature file. Without it, text alone.")
START = flags.DEFINE_float("start", 0.0, "Where in the video to start, in seconds.", lower_bound=0)
END = flags.DEFINE_float("end", None, "Where in the video to stop, in seconds.", lower_bound=0)
SENTENCES = flags.DEFINE_string("sentences", None, "A text file with one sentence on each line.")
PIECES = flags.DEFINE_bool("pieces", None, "Show each piece's score. Default: up to 20 sentences.")

_FEW = 20


def _sentences(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Returns each sentence after its location."""
    found = [(f"sentence {number}", text) for number, text in enumerate(arguments, 1)]
    if SENTENCES.value:
        lines = enumerate(files.read_lines(SENTENCES.value), 1)
        found += [(f"{SENTENCES.value}, line {n}", text) for n, text in lines if text.strip()]
    if not found:
        raise UserError("there is nothing to score. Give sentences in quotes, or --sentences=FILE.")
    return found


def _by_piece(score: "Score", blind: "Score | None") -> str:
    """Lays a sentence out as in Table 3 of Anastasopoulos et al., with a column for each piece."""
    own = [*score.token_log_probs, score.log_prob]
    rows = [["log prob", *own]]
    if blind:
        base = [*blind.token_log_probs, blind.log_prob]
        gains = [a - b for a, b in zip(own, base, strict=True)]
        rows = [["with video", *own], ["without", *base], ["gain", *gains]]
    return cli.table(rows, ["", *score.tokens, "total"]) + "\n"


def main(arguments: list[str]) -> None:
    cli.required(model_flags.MODEL)
    located = _sentences(arguments)
    if VIDEO.value:
        model_flags.require_media(VIDEO.value)
    elif START.present or END.present:
        raise UserError("--start and --end need --video.")
    if END.value is not None and not START.value < END.value:
        raise UserError("--end must come after --start.")
    model = model_flags.open_model(model_flags.is_video(VIDEO.value))
    from grounded_lm.serving.predictor import BadText

    frames = None
    if VIDEO.value and model.features:
        frames = model.reader.features(VIDEO.value, START.value, END.value)
    elif VIDEO.value:
        cli.log(f"{model.name} is a text-only model, so the video changes nothing.")
    texts = [text for _, text in located]
    pieces = len(texts) <= _FEW if PIECES.value is None else PIECES.value
    try:
        scores = model.score_nbest([texts], [frames], tokens=pieces or cli.JSON.value)[0]
    except BadText as error:
        raise UserError(f"{located[texts.index(error.text)][0]}: {error}") from error
    if cli.JSON.value:
        for score in scores:
            cli.show(vars(score), "")
    elif pieces:
        blind = [None] * len(texts) if frames is None else model.score(texts)
        print("\n".join(map(_by_piece, scores, blind)), end="")
    else:
        print("\n".join(f"{score.log_prob:10.2f}  {score.text}" for score in scores))


if __name__ == "__main__":
    model_flags.show_in_help()
    cli.run(main)
