"""The rows of the papers' tables, and what each one needs."""

import dataclasses
from collections.abc import Collection, Sequence

from grounded_lm import presets
from grounded_lm.errors import UserError


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    preset: str = ""  # Empty for a mixture.
    text: str = ""  # The flag that gives its language model's text.
    members: tuple[str, ...] = ()  # A mixture's rows. With `text`, that language model joins them.
    baseline: str = ""

    @property
    def needs(self) -> set[str]:
        """The flags without which it cannot be trained."""
        own = {self.text} if self.text else set()
        if self.preset and presets.get(self.preset).model.word_vectors != "none":
            own.add("vectors")
        return own.union(*(ROWS[member].needs for member in self.members))


def _lm(name: str, title: str, baseline: str = "lm_text") -> Row:
    return Row(name, title, name, baseline=baseline)


def _captioner(name: str, title: str, text: str = "", preset: str = "") -> Row:
    return Row(name, title, preset or name, text, baseline="s2vt")


_IN_DOMAIN = "s2vt_glove_deep_fusion_in_domain"
_ENSEMBLE = ("s2vt_glove", "s2vt_glove_deep_fusion", _IN_DOMAIN)
_SMALL = (
    _lm("lm_text", "Text only", baseline=""),
    _lm("lm_linear", "Linear combination"),
    _lm("lm_gated", "Gated weighting"),
    _lm("lm_early", "Early fusion"),
    _lm("lm_middle", "Middle fusion"),
    _lm("lm_late", "Late fusion"),
    _lm("lm_best_text", "Best recipe, text only"),
    _lm("lm_best", "Best recipe", baseline="lm_best_text"),
    Row("s2vt", "S2VT", "s2vt"),
    _captioner("s2vt_early_fusion", "Early fusion", "general_text"),
    Row("s2vt_late_fusion", "Late fusion", "", "general_text", ("s2vt",), "s2vt"),
    _captioner("s2vt_deep_fusion", "Deep fusion", "general_text"),
    _captioner("s2vt_glove", "GloVe"),
    _captioner("s2vt_glove_deep_fusion", "GloVe + deep, general text", "general_text"),
    _captioner(_IN_DOMAIN, "GloVe + deep, in-domain text", "domain_text", "s2vt_glove_deep_fusion"),
    Row("s2vt_ensemble", "Ensemble", members=_ENSEMBLE, baseline="s2vt"),
    _captioner("captioner_best", "Best recipe"),
)


def _published(row: Row) -> Row:
    def rename(name: str) -> str:
        return f"{name}_paper" if name else ""

    members = tuple(map(rename, row.members))
    title = f"{row.title}, published size"
    return Row(rename(row.name), title, rename(row.preset), row.text, members, rename(row.baseline))


ROWS = {
    row.name: row for row in (*_SMALL, *(_published(r) for r in _SMALL if "best" not in r.name))
}


def choose(names: Sequence[str], given: Collection[str]) -> list[Row]:
    """The rows asked for, with their baselines and members, in table order.

    No names means every small row that the flags in `given` allow.
    """
    pending = list(names) or [row.name for row in _SMALL if row.needs <= set(given)]
    chosen = set()
    while pending:
        name = pending.pop()
        if name not in ROWS:
            known = ", ".join(row.name for row in _SMALL)
            raise UserError(f"the zoo has no row {name!r}. Choose from {known}.")
        if missing := sorted(ROWS[name].needs - set(given)):
            raise UserError(f"{name} needs --{missing[0]}.")
        chosen.add(name)
        # The best recipe's own baseline does not drag in a second one.
        baseline = [] if name == "lm_best_text" else [ROWS[name].baseline]
        pending += filter(None, [*ROWS[name].members, *baseline])
    return [row for row in ROWS.values() if row.name in chosen]
