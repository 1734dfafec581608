"""The value of `--columns`, which says what a table's columns hold."""

from collections.abc import Mapping

from grounded_lm.errors import UserError

HELP = "Names a table's columns, as in video=NAME,text=NAME,start=NAME:ms."


def parse(value: str | Mapping[str, str] | None) -> dict[str, str]:
    """Maps "video=clip,text=narration" to {"video": "clip", "text": "narration"}."""
    if not value:
        return {}
    if not isinstance(value, str):
        return dict(value)
    chosen = {}
    for pair in value.split(","):
        field, equals, column = pair.partition("=")
        if not equals:
            raise UserError(f"--columns holds {pair!r}. Write FIELD=COLUMN, as in text=narration.")
        chosen[field.strip()] = column.strip()
    return chosen
