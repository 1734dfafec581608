"""The result of `evaluate` for people. The terminal and the report both show this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from grounded_lm.evaluation import captions, held_out, verdicts

_PERPLEXITIES = {"perplexity_per_piece": "Perplexity per piece", "perplexity_per_word": "Per word"}


class Summary(NamedTuple):
    scope: str  # What was measured.
    headers: list[str]
    rows: list[list[str | float]]
    verdict: str  # Empty where the model sees no video.
    notes: list[str]


def _conditions(result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    if not result["video_gain"]:
        return {"Text only": result}
    conditions = {"Own video": result}
    if result["baseline"]:
        conditions["Text-only baseline"] = result["baseline"]
    conditions["Blinded"] = result["controls"]["blind"]
    conditions["Another clip's video"] = result["controls"]["other_clip"]
    return conditions


def summarize(result: Mapping[str, Any]) -> Summary:
    columns = dict(_PERPLEXITIES)
    for name, title in captions.TITLES.items():
        if name in result:
            columns[name] = title
    rows = []
    for label, figures in _conditions(result).items():
        row: list[str | float] = [label]
        for name in columns:
            value = figures.get(name, "")
            row.append("unavailable" if value is None else value)
        rows.append(row)

    verdict = ""
    notes = held_out.caveats(result["split"], result)
    if result["video_gain"]:
        verdict = str(verdicts.Verdict.from_json(result["video_gain"]))
        if result["texts_with_video"] < result["texts"]:
            notes.append(
                f"The verdict is on the {result['texts_with_video']:,} texts that have video. "
                "--video_only limits the table to them too."
            )
    scope = (
        f"{result['split']} split: {result['texts']:,} texts, {result['clips_with_video']:,} clips "
        f"with video, {result['unknown_rate']:.2%} unknown pieces"
    )
    return Summary(scope, ["", *columns.values()], rows, verdict, notes)
