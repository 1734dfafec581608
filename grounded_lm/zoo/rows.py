"""The rows of the papers' tables, and what each one needs."""

import dataclasses
from collections.abc import Collection, Sequence

from grounded_lm import presets
from grounded_lm.errors import UserError

# Among a row's needs, beside the names of flags: the dataset holds SmolVLM2's features.
SMOLVLM_FEATURES = "smolvlm_features"


@dataclasses.dataclass(frozen=True)
class Row:
    """A row trains a `preset`, mixes `members`, or measures the run of the row `same_run_as`."""

    name: str
    title: str
    task: str  # Its table: "score" or "caption".
    baseline: str = ""
    preset: str = ""
    text: str = ""  # The flag that gives its language model's text.
    members: tuple[str, ...] = ()  # With `text`, that language model joins them.
    same_run_as: str = ""
    search_of: str = ""  # A preset whose search replaces the run's own.

    @property
    def parts(self) -> tuple[str, ...]:
        """The rows whose runs it is made from."""
        return (self.same_run_as,) if self.same_run_as else self.members

    @property
    def language_model(self) -> str:
        """The preset that is trained on `text`."""
        return "s2vt_lm_paper" if self.name.endswith("_paper") else "s2vt_lm"

    @property
    def needs(self) -> set[str]:
        """The flags and features without which it cannot be trained."""
        needs = set()
        if self.text:
            needs.add(self.text)
        if self.preset.startswith("smolvlm"):
            needs.add(SMOLVLM_FEATURES)
        elif self.preset and "vectors" in presets.get(self.preset).model.needs():
            needs.add("vectors")
        for part in self.parts:
            needs |= ROWS[part].needs
        return needs


def _lm(name: str, title: str, baseline: str = "lm_text") -> Row:
    return Row(name, title, "score", baseline, preset=name)


def _captioner(name: str, title: str, text: str = "", preset: str = "") -> Row:
    return Row(name, title, "caption", "s2vt", preset or name, text)


_IN_DOMAIN = "s2vt_glove_deep_fusion_in_domain"
_ENSEMBLE = ("s2vt_glove", "s2vt_glove_deep_fusion", _IN_DOMAIN)
_FIRST_PAPER = (
    _lm("lm_text", "Text only", baseline=""),
    _lm("lm_linear", "Linear combination"),
    _lm("lm_gated", "Gated weighting"),
    _lm("lm_early", "Early fusion"),
    _lm("lm_middle", "Middle fusion"),
    _lm("lm_late", "Late fusion"),
)
_SECOND_PAPER = (
    Row("s2vt", "S2VT", "caption", preset="s2vt"),
    _captioner("s2vt_early_fusion", "Early fusion", "general_text"),
    Row(
        "s2vt_late_fusion", "Late fusion", "caption", "s2vt", "", "general_text", members=("s2vt",)
    ),
    _captioner("s2vt_deep_fusion", "Deep fusion", "general_text"),
    _captioner("s2vt_glove", "GloVe"),
    _captioner("s2vt_glove_deep_fusion", "GloVe + deep, general text", "general_text"),
    _captioner(_IN_DOMAIN, "GloVe + deep, in-domain text", "domain_text", "s2vt_glove_deep_fusion"),
    Row("s2vt_ensemble", "Ensemble", "caption", "s2vt", members=_ENSEMBLE),
)
_OURS = (
    _lm("lm_best_text", "Best recipe, text only"),
    _lm("lm_best", "Best recipe", baseline="lm_best_text"),
    Row(
        "s2vt_consensus",
        "S2VT, consensus decoding",
        "caption",
        baseline="s2vt",
        same_run_as="s2vt",
        search_of="captioner_best",
    ),
    _captioner("captioner_best", "Best recipe"),
)
_PRETRAINED = (
    _lm("smolvlm_text", "SmolVLM2, text only", baseline=""),
    _lm("smolvlm", "SmolVLM2", baseline="smolvlm_text"),
    Row("smolvlm_captions", "SmolVLM2", "caption", same_run_as="smolvlm"),
)
_SMALL = (*_FIRST_PAPER, *_SECOND_PAPER, *_OURS)


def _at_published_size(row: Row) -> Row:
    def rename(name: str) -> str:
        return f"{name}_paper" if name else ""

    return dataclasses.replace(
        row,
        name=rename(row.name),
        title=f"{row.title}, published size",
        baseline=rename(row.baseline),
        preset=rename(row.preset),
        members=tuple(map(rename, row.members)),
    )


_PUBLISHED = tuple(map(_at_published_size, (*_FIRST_PAPER, *_SECOND_PAPER)))
ROWS = {row.name: row for row in (*_SMALL, *_PRETRAINED, *_PUBLISHED)}


def _require(name: str, given: Collection[str]) -> None:
    if name not in ROWS:
        known = ", ".join(row.name for row in (*_SMALL, *_PRETRAINED))
        raise UserError(f"the zoo has no row {name!r}. Choose from {known}.")
    missing = sorted(ROWS[name].needs - set(given))
    if SMOLVLM_FEATURES in missing:
        raise UserError(f"{name} needs a dataset that was prepared with --encoder=smolvlm2-256m.")
    if missing:
        raise UserError(f"{name} needs --{missing[0]}.")


def choose(names: Sequence[str], given: Collection[str]) -> list[Row]:
    """The rows asked for, with their baselines and parts, in table order.

    No names means SmolVLM2's rows on its features, and else every small row that `given` allows.
    """
    default = _PRETRAINED if SMOLVLM_FEATURES in given else _SMALL
    pending = list(names) or [row.name for row in default if row.needs <= set(given)]
    if "smolvlm" in pending:
        pending.insert(0, "smolvlm_captions")
    chosen = set()
    while pending:
        name = pending.pop()
        _require(name, given)
        chosen.add(name)
        pending += ROWS[name].parts
        # The best recipe's own baseline does not drag in a second one.
        if ROWS[name].baseline and name != "lm_best_text":
            pending.append(ROWS[name].baseline)
    return [row for row in ROWS.values() if row.name in chosen]
