"""The Python entry point: `grounded_lm.load`."""

import os

from grounded_lm.errors import UserError
from grounded_lm.serving import backends
from grounded_lm.serving.predictor import Predictor


def is_url(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


def load(
    model: str | os.PathLike[str],
    *,
    beam_width: int | None = None,
    length_penalty: float | None = None,
    timeout: float = 60.0,
) -> Predictor:
    """Opens a run, an export or the URL of a served export. Only a URL needs no TensorFlow.

    `beam_width` and `length_penalty` replace a run's own. `timeout` is in seconds a request.
    """
    from export import layout

    model = os.fspath(model)
    if not is_url(model) and not layout.is_export(model):
        from grounded_lm.runs import Run

        run = Run.open(model)
        return Predictor.from_run(run, backends.search_of(run, beam_width, length_penalty))
    if beam_width is not None or length_penalty is not None:
        raise UserError(
            "an export's beam width and length penalty are fixed. Give its run, or export it again."
        )
    if is_url(model):
        from export.client import RestBackend

        return Predictor(RestBackend(model, timeout))
    from export.session import SessionBackend

    return Predictor(SessionBackend(model))
