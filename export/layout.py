"""Where things are in an export's folder."""

import os

from grounded_lm.errors import UserError
from grounded_lm.storage import files

MARKER_FILE = "export.json"
GRAPH_FILE = "saved_model.pb"
EXTRA = "assets.extra"
WARMUP_FILE = f"{EXTRA}/tf_serving_warmup_requests"


def is_export(path: str) -> bool:
    return any(files.exists(os.path.join(path, name)) for name in (MARKER_FILE, GRAPH_FILE))


def versions(folder: str) -> list[int]:
    return sorted(int(name) for name in files.names_in(folder) if name.isdecimal())


def resolve(path: str) -> str:
    """Maps an export to its latest version, as the server does, and a version to itself."""
    if files.exists(os.path.join(path, GRAPH_FILE)):
        return path
    found = versions(path) if is_export(path) else []
    if not found:
        raise UserError(f"{path} holds no exported model. Make one with grounded-lm export.")
    return os.path.join(path, str(found[-1]))
