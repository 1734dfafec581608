"""Which column of a table holds which field: by its name, or as `--columns` says."""

import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats import times

HELP = (
    "What a table's columns hold, as in video=NAME,text=NAME,start=NAME:ms. "
    "Without a header, give their numbers."
)

# The usual names of a field, in ranks. A rank counts only if no column has a name from an earlier
# one, and two columns from one rank are an error.
TEXT = "text texts caption captions sentence sentences transcript transcription description"
VIDEO = "video video_path video_file video_name video_filename file filename path filepath"
TIMES = {
    "start": ("start start_time begin begin_time start_timestamp time_start", "offset"),
    "end": ("end end_time stop stop_time end_timestamp stop_timestamp time_end",),
    "duration": ("duration",),
}
# What may follow the name of a time, as in start_ms or "Start (mm:ss)", and the unit that it means.
_UNIT_NAMES = {
    **dict.fromkeys(["", "mmss", "hhmmss", "hmmss"], ""),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], "s"),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], "ms"),
    **dict.fromkeys(["us", "microseconds"], "us"),
    **dict.fromkeys(["min", "minutes"], "min"),
}
_BLANK_CELL_OPTIONS = ("fill", "optional")


class Column(NamedTuple):
    position: int
    name: str
    option: str = ""  # The unit of a time, or what a blank video cell means.
    inside: tuple[str, ...] = ()  # Keys or indices within a cell, as in segment.0.
    chosen: bool = False  # Whether --columns named it.


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """What one kind of table may hold."""

    fields: Mapping[str, Sequence[str]]  # Each field's ranks of names.
    required: Sequence[Sequence[str]]  # One field of each group must have a column.
    numbered: Collection[str] = ()  # Fields that may be spread over caption1, caption2 and so on.
    also_chosen_as: Mapping[str, str] = dataclasses.field(default_factory=dict)
    order: Sequence[str] = ()  # The fields of a table without a header, if it may lack one.
    spaced: bool = False  # Whether spaces may separate cells, as in Kaldi's archives.
    keyed: bool = False  # Whether a JSON object may map each id to its row.

    def missing(self, found: Collection[str]) -> list[str]:
        return [group[0] for group in self.required if not set(group) & set(found)]

    def flag_name(self, field: str, chosen: Mapping[str, str]) -> str:
        """The name by which --columns speaks of a field."""
        return field if field in chosen else self.also_chosen_as.get(field, field)


def parse(value: str | Mapping[str, str] | None) -> dict[str, str]:
    """Maps "video=clip,text=narration" to {"video": "clip", "text": "narration"}."""
    if not value:
        return {}
    if not isinstance(value, str):
        return {field: str(column) for field, column in value.items()}
    chosen = {}
    # A column's name may hold a comma, so only one before the next FIELD= separates.
    for pair in re.split(r",(?=\s*\w+\s*=)", value):
        field, equals, column = pair.partition("=")
        field = field.strip().lower()
        if not equals:
            raise UserError(f"--columns holds {pair!r}. Write FIELD=COLUMN, as in text=narration.")
        if field in chosen:
            raise UserError(f"--columns gives {field} twice. Give each field one column.")
        chosen[field] = column.strip()
    return chosen


def words(name: str) -> list[str]:
    """Splits "startTime (ms)" into start, time and ms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Maps "Start Time", "start_time" and "startTime" to "starttime"."""
    return "".join(words(name))


def split_option(choice: str) -> tuple[str, str]:
    """Separates "begin:ms" into the column and its option."""
    name, colon, option = choice.rpartition(":")
    if colon and (option in _BLANK_CELL_OPTIONS or times.UNIT.fullmatch(option)):
        return name, option
    return choice, ""


def _chosen_column(field: str, choice: str, names: Sequence[str]) -> Column | None:
    wanted, option = split_option(choice)
    if field in TIMES and not option and words(wanted):
        option = _UNIT_NAMES.get(words(wanted)[-1], "")
    if wanted in names:
        return Column(names.index(wanted), wanted, option, chosen=True)
    outer, *inside = wanted.split(".")
    if outer in names:
        return Column(names.index(outer), outer, option, tuple(inside), chosen=True)
    for position, name in enumerate(names):
        if name and plain(name) == plain(wanted):
            return Column(position, name, option, chosen=True)
    return None


@functools.cache
def _spellings(rank: str, timed: bool) -> dict[str, str]:
    """Each plain name of a rank, with the unit that it announces."""
    endings = _UNIT_NAMES if timed else {"": ""}
    spellings = {}
    for name in rank.split():
        for ending, unit in endings.items():
            spellings[plain(name) + ending] = unit
    return spellings


def _unnumbered(name: str) -> str:
    return plain(name).rstrip("0123456789")


def _by_name(schema: Schema, field: str, free: Mapping[int, str]) -> list[Column]:
    for rank in schema.fields[field]:
        spellings = _spellings(rank, field in TIMES)
        found = []
        for position, name in free.items():
            key = _unnumbered(name) if field in schema.numbered else plain(name)
            if key in spellings:
                found.append(Column(position, name, spellings[key]))
        if found:
            return found
    return []


def candidates(
    schema: Schema, names: Sequence[str], chosen: Mapping[str, str]
) -> dict[str, list[Column]]:
    """The columns that could hold each field. `FIELD=` in `chosen` means that none does."""
    found = {}
    free = dict(enumerate(names))
    open_fields = []
    for field in schema.fields:
        choice = chosen.get(schema.flag_name(field, chosen))
        column = _chosen_column(field, choice, names) if choice else None
        if column:
            found[field] = [column]
            free.pop(column.position, None)
        elif choice != "":
            open_fields.append(field)
    for field in open_fields:
        named = _by_name(schema, field, free)
        if named:
            found[field] = named
    return found


def listed(names: Sequence[str]) -> str:
    """Column names for a message."""
    shown = [f"{name!r:.40}" for name in names if name]
    return ", ".join(shown[:30]) or "none"


def _is_series(found: Sequence[Column]) -> bool:
    """Whether the columns are caption1, caption2 and so on."""
    distinct = {plain(column.name) for column in found}
    return len(distinct) == len(found) and len(set(map(_unnumbered, distinct))) == 1


def match(
    schema: Schema, names: Sequence[str], chosen: Mapping[str, str], where: str
) -> dict[str, list[Column]]:
    """The columns of each field, if they leave no doubt."""
    found = candidates(schema, names, chosen)
    missing = schema.missing(found)
    if missing:
        example = ",".join(f"{field}=NAME" for field in missing)
        raise UserError(
            f"{where}: no column is known to hold the {' or the '.join(missing)}. The columns are "
            f"{listed(names)}. Say what they hold, as in --columns={example}."
        )
    for field, rivals in found.items():
        first = rivals[0]
        if len(rivals) > 1 and not (field in schema.numbered and _is_series(rivals)):
            raise UserError(
                f"{where}: each of the columns {listed([rival.name for rival in rivals])} could "
                f"hold the {field}. Choose one, as in --columns={field}={first.name}."
            )
        counts_frames = bool({"frame", "frames"} & set(words(first.name)))
        if field in TIMES and counts_frames and not first.option:
            raise UserError(
                f"{where}: {first.name!r} counts frames. Give their rate, as in "
                f"--columns={field}={first.name}:25fps."
            )
        if first.option and (field in TIMES) == (first.option in _BLANK_CELL_OPTIONS):
            raise UserError(f"--columns: :{first.option} does not apply to the {field}.")
    return found


@dataclasses.dataclass
class Usage:
    """What became of `--columns`. Where a command reads several tables, one of them must fit."""

    fields: set[str] = dataclasses.field(default_factory=set)
    used: set[str] = dataclasses.field(default_factory=set)
    tables: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(
        self, path: str, schema: Schema, names: Sequence[str], chosen: Mapping[str, str]
    ) -> None:
        self.fields.update(schema.fields, schema.also_chosen_as.values())
        self.tables[path] = listed(names)
        for field, found in candidates(schema, names, chosen).items():
            if found[0].chosen:
                self.used.add(schema.flag_name(field, chosen))

    def require_all_used(self, chosen: Mapping[str, str]) -> None:
        for field, choice in chosen.items():
            if field not in self.fields:
                raise UserError(
                    f"--columns: there is no field {field!r} here. "
                    f"Choose from {', '.join(sorted(self.fields)) or 'none'}."
                )
            if choice and field not in self.used:
                has = "; ".join(f"{path} has {names}" for path, names in self.tables.items())
                raise UserError(f"--columns={field}={choice} names no column: {has}.")
