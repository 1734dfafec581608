"""How far a model is trusted with a video's speech."""

import collections
from collections.abc import Sequence

from grounded_lm import cli
from grounded_lm.decoding import rescoring
from grounded_lm.decoding.rescoring import Weights
from grounded_lm.evaluation import evidence
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import Predictor
from grounded_lm.speech.alternatives import Segment

_LM_WEIGHT = 0.8
_TYPICAL_WORD = 4.0  # In nats. Each word gets this back, so that dropping words gains nothing.
_WORD_FLOOR = -14.0
_SAMPLE = 16  # Sentences.
_WHOLE_SHARE = 0.7  # Of a known language's letters, at least this much is in words of one token.
_DOUBT = 20  # In letters. "Un chat est sur la table" is all English words by chance.


def default_weights(num_models: int) -> Weights:
    """Whisper's scores are nats, so one set of weights serves even a video of one sentence."""
    lm_weights = (_LM_WEIGHT / num_models,) * num_models
    return Weights(lm_weights, (), _LM_WEIGHT * _TYPICAL_WORD, _WORD_FLOOR, by_fit=True)


def is_worthwhile(
    models: Sequence[Predictor], utterances: Sequence[Utterance], weights: Weights | None
) -> bool:
    """Frames are wasted if the fit will scale the weights to 0, which text alone can show."""
    lists = [utterance for utterance in utterances if len(utterance.hypotheses) > 1]
    if not models or not lists:
        return False
    if not (weights and weights.by_fit):
        return True
    sample = lists[:: max(1, len(lists) // _SAMPLE)]
    if rescoring.fits(evidence.gather(models, sample)).any():
        return True
    cli.log(f"{lists[0].place.recording}: the model does not fit, so the first pass stands.")
    return False


def _has_words_for(model: Predictor, texts: Sequence[str]) -> bool:
    """A tokenizer has whole words for the language that it was made for, and spells out others."""
    whole, letters = 0, 0
    for score in model.score(texts):
        for word, tokens in zip(score.words, score.word_slices(), strict=False):
            letters += len(word)
            if score.token_unknown[tokens] == [False]:
                whole += len(word)
    return whole > _WHOLE_SHARE * (letters + _DOUBT)


def unknown_languages(models: Sequence[Predictor], found: Sequence[Segment]) -> set[str]:
    """The languages of these segments that none of the models knows.

    English is left to the weights' own measure of fit, which was set on English: a model with a
    small vocabulary spells out much of it.
    """
    texts = collections.defaultdict(list)
    for segment in found:
        if segment.language != "en":
            texts[segment.language].append(segment.hypotheses[0].text)
    unknown = set()
    for language, sentences in texts.items():
        if models and not any(_has_words_for(model, sentences[:_SAMPLE]) for model in models):
            unknown.add(language)
    return unknown
