"""The JSON files that describe datasets, runs and exports, each with its format's version."""

import json
from collections.abc import Mapping
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.storage import atomic, reading

FORMAT_VERSION = 2


def split_version(content: Any, name: str) -> tuple[dict[str, Any], int]:
    """Parts the parsed file `name` from its version, and refuses one from a later release."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{name} has no format_version, so grounded-lm did not write it.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade grounded-lm."
        )
    rest = dict(content)
    del rest["format_version"]
    return rest, version


def read_with_version(path: str) -> tuple[dict[str, Any], int]:
    """Reads a file from `write_versioned`, of this format version or an earlier one."""
    return split_version(reading.read_json(path), path)


def read_versioned(path: str) -> dict[str, Any]:
    content, _ = read_with_version(path)
    return content


def versioned_json(content: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, ensure_ascii=False)


def write_versioned(path: str, content: Mapping[str, Any], replace: bool = True) -> None:
    atomic.write_lines(path, [versioned_json(content)], replace)
