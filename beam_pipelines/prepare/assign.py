"""Between gathering and writing: the launcher gives every source its id and its split."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from beam_pipelines.prepare.gather import Summary
from beam_pipelines.prepare.parts import Part, Slice
from grounded_lm.data import sources, splits
from grounded_lm.data.recognition import Footage
from grounded_lm.data.sources import Source

_SHARES_BY_TIME = {"train": 0.8, "validation": 0.1, "test": 0.1}


class Corpus:
    """The gathered parts of one dataset, with their summaries added up."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self.counts: collections.Counter[str] = collections.Counter()
        self.widths: dict[str, str] = {}
        self.overrun = self.first_problem = ""
        self.catalogue: list[Source] = []
        self._footage: list[Footage] = []
        self._footage_counts: list[int] = []
        self._loose: list[tuple[int, int]] = []
        self._lines: set[str] = set()
        self._parts_with_problems: list[Part] = []
        for part in parts:
            self._add(part, Summary.read(part))

    def _add(self, part: Part, summary: Summary) -> None:
        self.counts.update(summary.counts)
        self.widths = summary.widths | self.widths
        self.overrun = self.overrun or summary.overrun
        self._footage += summary.footage
        self._footage_counts.append(len(summary.footage))
        self._loose += summary.loose
        if len(self._lines) < splits.ENOUGH_SOURCES:
            self._lines.update(summary.lines)
        if summary.problems:
            self.first_problem = self.first_problem or summary.problems[0]["reason"]
            self.counts["problems"] += len(summary.problems)
            self._parts_with_problems.append(part)

    def problems(self) -> Iterator[dict[str, Any]]:
        for part in self._parts_with_problems:
            yield from Summary.read(part).problems

    def _line_footage(self) -> list[Footage]:
        found = []
        for name in sorted(self._lines):
            found.append(Footage(name, [sources.text_key(name)], is_line=True, texts=1))
        return found

    def _count_loose_rows(self, assigned: Sequence[Source]) -> None:
        """Near enough to choose a number of shards."""
        for source, (clips, size) in zip(assigned, self._loose, strict=True):
            shares = _SHARES_BY_TIME if source.cuts else {source.home: 1.0}
            for split, share in shares.items():
                self.counts[f"{split} clips"] += round(share * clips)
                self.counts[f"{split} bytes"] += round(share * size)

    def assign(self, earlier: Sequence[Source], add_slice: Callable[[Any], Slice]) -> None:
        """Fills in the catalogue, and each part's assignment."""
        has_more_lines = len(self._lines) >= splits.ENOUGH_SOURCES
        lines = [] if has_more_lines else self._line_footage()
        assigned, self.catalogue = splits.assign([*self._footage, *lines], earlier, has_more_lines)
        self._count_loose_rows(assigned[: len(self._footage)])
        self._footage, self._loose = [], []

        line_splits: dict[str, str] = {}
        for source in self.catalogue:
            line_splits |= dict.fromkeys(filter(sources.is_text, source.keys), source.home)
        first = 0
        for index, count in enumerate(self._footage_counts):
            own = [(each.id, each.home, each.cuts) for each in assigned[first : first + count]]
            assignment = add_slice({"footage": own, "lines": line_splits})
            self.parts[index] = dataclasses.replace(self.parts[index], assignment=assignment)
            first += count
