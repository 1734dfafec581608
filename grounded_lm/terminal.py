"""Keeps users' text from acting on the terminal that shows it."""

import json
import re
from typing import Any

# Control characters apart from tab and newline, and the stand-ins for bytes that are not UTF-8.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    r"""Spells out control characters, so that an escape sequence shows as `\x1b[2J`."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_line(value: Any) -> str:
    """JSON that is safe to print, and parses back to exactly `value`."""
    text = json.dumps(value, ensure_ascii=False)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
