"""How a finished dataset takes the place of an older one, without disturbing its readers.

Shards and details are named after their content, so two versions can lie side by side. Replacing
INFO_FILE switches from one to the other in one step.
"""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from typing import Any

from grounded_lm.data import sources
from grounded_lm.data.dataset import INFO_FILE, PROBLEMS_FILE, SOURCES_FILE, Dataset
from grounded_lm.data.sources import Source
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces

RETIRED_FOLDER = "retired"  # The INFO_FILE of each older version whose files are still there.
_HASH_DIGITS = 16
# In version 1, a shard's name has no hash.
_SHARD_NAME = re.compile(r"(train|validation|test)-\d+-of-\d+(-[0-9a-f]{16})?\.tfrecord")
_DETAILS_NAME = re.compile(r"details-[0-9a-f]{16}")


def shard_name(split: str, index: int, count: int, content_hash: str) -> str:
    return f"{split}-{index:05d}-of-{count:05d}-{content_hash[:_HASH_DIGITS]}.tfrecord"


def _copy(source: str, target: str) -> None:
    with (
        files.open_bytes(source) as stream,
        files.writing(target) as local,
        open(local, "wb") as copy,
    ):
        shutil.copyfileobj(stream, copy)


def write_details(
    folder: str, tokenizer: WordPieces, catalogue: Iterable[Source], problems: Iterable[Any]
) -> str:
    """Writes a version's files apart from its shards, and gives the name of their folder."""
    with tempfile.TemporaryDirectory() as local:
        tokenizer.save(local)
        files.write_json_lines(os.path.join(local, SOURCES_FILE), sources.to_lines(catalogue))
        files.write_json_lines(os.path.join(local, PROBLEMS_FILE), problems)
        digest = hashlib.sha256()
        for path in files.walk(local):
            with open(path, "rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        name = f"details-{digest.hexdigest()[:_HASH_DIGITS]}"
        for path in files.walk(local):
            _copy(path, os.path.join(folder, name, os.path.relpath(path, local)))
    return name


def described(folder: str, info_file: str = INFO_FILE) -> Dataset | None:
    """The dataset that a file in `folder` describes, whole or not, if there is such a file."""
    path = os.path.join(folder, info_file)
    if not files.is_file(path):
        return None
    with files.open_bytes(path) as stream:
        return Dataset.parse(folder, stream)


def retire(folder: str) -> str:
    """Sets the current version aside for its readers, and gives the path of its record."""
    info_file = os.path.join(folder, INFO_FILE)
    if not files.is_file(info_file):
        return ""
    retired = os.path.join(folder, RETIRED_FOLDER, f"{uuid.uuid4().hex}.json")
    files.keep_held(info_file, retired)
    return retired


def publish(dataset: Dataset) -> None:
    """Makes a version whose files are all written the current one."""
    folder = dataset.path
    dataset.require_whole()
    retired = retire(folder)
    files.write_versioned(os.path.join(folder, INFO_FILE), dataset.info())
    # These copies are for people, who want names that stay the same. No reader uses them.
    for name in (PROBLEMS_FILE, *dataset.tokenizer.to_files()):
        _copy(dataset.detail(name), os.path.join(folder, name))
    # A bucket cannot say who is reading, so there the last version stays until the next.
    sweep(folder, spared=retired if files.is_remote(folder) else "")


def withdraw(folder: str) -> None:
    """Removes a dataset, apart from the files that someone is still reading."""
    retire(folder)
    for name in (INFO_FILE, PROBLEMS_FILE, "tokenizer/tokenizer.json", "tokenizer/vocabulary.txt"):
        files.delete(os.path.join(folder, name))
    sweep(folder)


def sweep(folder: str, spared: str = "") -> None:
    """Deletes the shards and details that neither the current version nor a reader needs."""
    versions = [described(folder)]
    retired_folder = os.path.join(folder, RETIRED_FOLDER)
    for path in files.walk(retired_folder):
        if path == spared or files.is_held(path):
            with contextlib.suppress(UserError):  # Nobody can be reading a damaged one.
                versions.append(described(folder, path.removeprefix(f"{folder}/")))
        else:
            files.delete_files([path])
    if not files.names_in(retired_folder):
        files.delete(retired_folder)

    kept = [version for version in versions if version]
    needed = set()
    for version in kept:
        needed.add(version.details)
        for split in version.splits.values():
            needed.update(split.shards)
    unwanted = []
    for name in set(files.names_in(folder)) - needed:
        if _DETAILS_NAME.fullmatch(name):
            files.delete(os.path.join(folder, name))
        elif _SHARD_NAME.fullmatch(name) or files.is_partial(name):
            unwanted.append(os.path.join(folder, name))
    if not files.is_remote(folder):  # A kill may also have left partial files further down.
        for name in filter(None, ["tokenizer", *(version.details for version in kept)]):
            unwanted += filter(files.is_partial, files.walk(os.path.join(folder, name)))
    files.delete_files(sorted(set(unwanted)))
