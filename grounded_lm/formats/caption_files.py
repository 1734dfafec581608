"""Reads captions by id from tables, COCO JSON and the output of `caption --json`."""

import collections
import csv
import pathlib
import re
from collections.abc import Iterator
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import archives
from grounded_lm.storage import files

_IDS = ("image_id", "video_id", "videoid", "clip_id", "video", "clip", "id")
_TEXTS = ("caption", "sentence", "text", "description", "prediction", "reference")
_TITLE_LINES = 10

_Row = tuple[str, str, str]  # Location, id, caption.


def _first(names: tuple[str, ...], present: Any) -> str | None:
    return next((name for name in names if name in present), None)


def _from_object(item: Any, where: str) -> _Row:
    id, text = (_first(n, item) if isinstance(item, dict) else None for n in (_IDS, _TEXTS))
    if not id or not text or item[id] is None or not isinstance(item[text], str):
        raise UserError(f'{where}: expected an object with "image_id" and a "caption" string.')
    name = pathlib.PurePath(str(item[id])).stem if id == "video" else str(item[id])
    return where, name, item[text]


def _json(path: str) -> Iterator[_Row]:
    first = archives.first_line(path)
    one_a_line = first.endswith("}") and _first(_TEXTS, files.parse_json(first, path))
    if first.startswith("[") or one_a_line:
        yield from (_from_object(item, where) for where, item in archives.json_objects(path))
        return
    content = files.read_json(path)
    if key := _first(("annotations", "sentences"), content):
        for number, item in enumerate(content[key] or [], 1):
            yield _from_object(item, f"{path}, item {number} of {key}")
        return
    for id, texts in content.items():
        for text in texts if isinstance(texts, list) else [texts]:
            item = text if isinstance(text, dict) else {"caption": text}
            yield _from_object(item | {"image_id": id}, f"{path}, id {id!r}")


def _cells(line: str, separator: str, where: str) -> list[str]:
    """One line at a time, so that a stray quote cannot swallow the rows below it."""
    try:
        return [c.strip() for c in next(csv.reader([line], delimiter=separator))]
    except csv.Error as error:
        raise UserError(f"{where}: {error}.") from error


def _table(path: str) -> Iterator[_Row]:
    lines = [(where, line) for where, line in archives.lines(path) if line.strip(" \t,;")]
    head = "\n".join(line for _, line in lines[:_TITLE_LINES])
    mark = re.search("\t", head) or re.search("[,;]", head)
    separator, columns, size = mark[0] if mark else "\t", (0, 1), 2
    for index, (where, line) in enumerate(lines[:_TITLE_LINES]):
        mark = re.search("[\t,;]", line)
        names = [c.lower().replace(" ", "_") for c in _cells(line, mark[0], where)] if mark else []
        id, text = _first(_IDS, names), _first(_TEXTS, names)
        if mark and id and text:
            separator, columns, size = mark[0], (names.index(id), names.index(text)), len(names)
            lines = lines[index + 1 :]
            break
    for where, line in lines:
        cells = _cells(line, separator, where)
        if len(cells) <= max(columns) or any(cells[size:]) or not cells[columns[0]]:
            raise UserError(
                f"{where}: expected an id and a caption in {size} columns, separated by "
                f"{separator!r}. Name further columns in a header, with id and caption."
            )
        yield where, cells[columns[0]], cells[columns[1]]


def _rows(path: str) -> Iterator[_Row]:
    return _json(path) if archives.first_line(path).startswith(("{", "[")) else _table(path)


def read_references(path: str) -> dict[str, list[str]]:
    references = collections.defaultdict(list)
    for _, id, text in _rows(path):
        references[id].append(text)
    return dict(references)


def read_predictions(path: str) -> dict[str, str]:
    predictions: dict[str, str] = {}
    for where, id, text in _rows(path):
        if id in predictions:
            raise UserError(f"{where}: a second prediction for {id!r}. Give one for each id.")
        predictions[id] = text
    return predictions
