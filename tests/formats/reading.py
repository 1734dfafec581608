"""Reads a source as `prepare` does, without Beam or TensorFlow."""

import json

from grounded_lm.formats import columns as column_names
from grounded_lm.formats import media, sources
from grounded_lm.formats.rows import Source
from grounded_lm.formats.sorted_rows import SortedRows


def read_rows(path, format="", videos="", columns=None, **options):
    source = Source(str(path), columns=column_names.parse(columns), **options)
    rows = sources.read(source, sources.recognise(source, format))
    found = SortedRows(rows, media.Finder(source.folder, str(videos)))
    return sorted(found, key=lambda row: (row.source_id, row.start, row.id))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
