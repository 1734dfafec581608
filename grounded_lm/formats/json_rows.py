"""The rows in a JSON or JSON Lines file."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import columns
from grounded_lm.formats.columns import Schema
from grounded_lm.formats.rows import Source
from grounded_lm.formats.suffixes import JSON_SUFFIXES
from grounded_lm.storage import files

# The start of an object or of a list of objects. A line such as "[noise] hello" is neither.
_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_SPACE = re.compile(r"\s*")

_Rows = Iterator[tuple[str, Any]]


def is_json(source: Source) -> bool:
    if source.suffix in JSON_SUFFIXES:
        return True
    return bool(_OPENING.match("".join(line[:100] for _, line in source.head[:2])))


def _is_one_a_line(source: Source) -> bool:
    """Whether several lines each hold a whole object."""
    if len(source.head) < 2:
        return False
    first = source.head[0][1].strip()
    return first.startswith("{") and first.endswith("}")


def documents(source: Source) -> list[Any]:
    """The file's one value, or its several if they were printed one after another."""
    text = "\n".join(source.lines())
    decoder = json.JSONDecoder()
    found = []
    position = len(text) - len(text.lstrip())
    try:
        while position < len(text):
            value, end = decoder.raw_decode(text, position)
            found.append(value)
            space = _SPACE.match(text, end)
            position = space.end() if space else end
    except json.JSONDecodeError as error:
        raise UserError(
            f"{source.path}, line {error.lineno}: not valid JSON ({error.msg})."
        ) from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{source.path} is not JSON that can be read ({error}).") from error
    return found


def document(source: Source) -> Any:
    """The value of a file that holds just one, or else None."""
    if _is_one_a_line(source):
        return None
    found = documents(source)
    return found[0] if len(found) == 1 else None


def _numbered(path: str, items: Any) -> _Rows:
    for number, item in enumerate(items, 1):
        yield f"{path}, entry {number}", item


def _by_column(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of an object that holds a list or an index for each column, as pandas writes."""
    values = list(content.values())
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if not all(key.isdecimal() for key in values[0]):
            return []
        values = [[value[key] for key in values[0]] for value in values]
    if not all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return []
    return [dict(zip(content, row, strict=True)) for row in zip(*values, strict=True)]


def _by_id(path: str, content: dict[str, Any]) -> _Rows:
    for key, value in content.items():
        items = value if isinstance(value, list) and value else [value]
        for item in items:
            row = item if isinstance(item, dict) else {"text": item}
            yield f"{path}, id {key!r}", row | {"id": key}


def _in_object(source: Source, content: dict[str, Any], schema: Schema) -> _Rows:
    """An object is one row, a set of columns, a wrapper around rows, or a map from id to row."""

    @functools.cache
    def fits(names: tuple[str, ...]) -> bool:
        return not schema.missing(columns.candidates(schema, names, source.columns))

    lists = []
    for key, value in content.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            lists.append(key)
    fitting = [key for key in lists if fits(tuple(content[key][0]))]
    maps_ids = schema.keyed and len(lists) == len(content) > 1
    if maps_ids and not {"annotations", "sentences"} & content.keys():
        return _by_id(source.path, content)
    # A list of objects under "sentences" holds rows. One under "hypotheses" is part of a row.
    if fits(tuple(content)) and not set(lists) & set(columns.TEXT.split()):
        rows = [] if lists else _by_column(content)
        return _numbered(source.path, rows or [content])
    if len(fitting) > 1:
        raise UserError(
            f"{source.path} holds rows under each of {columns.listed(fitting)}. "
            "Save the list that you want as a file of its own."
        )
    if fitting:
        return _numbered(source.path, content[fitting[0]])
    if schema.keyed and len(lists) in (0, len(content)):
        return _by_id(source.path, content)
    # Nothing fits. The message about columns is most useful for the longest list.
    longest = max((content[key] for key in lists), key=len, default=[content])
    return _numbered(source.path, longest)


def _values(source: Source, schema: Schema) -> _Rows:
    if _is_one_a_line(source):
        for number, line in source.filled_lines():
            value = files.parse_json(line.removeprefix("\ufeff"), source.path, number)
            yield f"{source.path}, line {number}", value
        return
    found = documents(source)
    if len(found) != 1:
        yield from _numbered(source.path, found)
    elif isinstance(found[0], list):
        yield from _numbered(source.path, found[0])
    elif isinstance(found[0], dict):
        for where, row in _in_object(source, found[0], schema):
            if row is found[0]:
                where = f"{source.path}, line {source.head[0][0]}"
            yield where, row
    else:
        yield source.path, found[0]


def read(source: Source, schema: Schema) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, row in _values(source, schema):
        if isinstance(row, str) and list(schema.fields) == ["text"]:
            row = {"text": row}  # A plain list of sentences.
        if not isinstance(row, dict):
            raise UserError(f'{where}: a row must be an object, such as {{"text": "a cat"}}.')
        yield where, row
