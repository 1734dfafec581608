"""The server's configuration, beside the versions of an export."""

import os
import re

from export import client, layout
from grounded_lm.errors import UserError
from grounded_lm.serving import packing
from grounded_lm.storage import files

IMAGE = "tensorflow/serving:2.20.0"
IMAGE_WITH_ICU_DATA = "tensorflow/serving:2.19.1"
COMPOSE_FILE = "compose.yaml"
MODELS_FILE = "models.config"

# The server's own limit of 30 s would cut off a client that is still willing to wait.
_TIMEOUT_LINE = "      - --rest_api_timeout_in_ms=3600000\n"
# Otherwise the server unloads a version as soon as a later one appears.
_POLICY_LINE = "    model_version_policy { all {} }\n"

_BATCHING = f"""\
max_batch_size {{ value: {packing.MAX_ROWS} }}
batch_timeout_micros {{ value: 2000 }}
max_enqueued_batches {{ value: 100 }}
pad_variable_length_inputs: true
"""


def _models(name: str) -> str:
    return f"""\
model_config_list {{
  config {{
    name: "{name}"
    base_path: "/models/{name}"
    model_platform: "tensorflow"
{_POLICY_LINE}\
  }}
}}
"""


def _compose(name: str, image: str) -> str:
    return f"""\
services:
  serving:
    image: {image}
    command:
      - --model_config_file=/models/{name}/models.config
      - --enable_batching
      - --batching_parameters_file=/models/{name}/batching.config
{_TIMEOUT_LINE}\
    volumes:
      - .:/models/{name}:ro
    # The server has no authentication, so its ports are published on loopback only.
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
"""


def model_name(folder: str, wanted: str | None) -> str:
    """A folder keeps the name of its first export, because its configuration files hold it."""
    marker = os.path.join(folder, layout.MARKER_FILE)
    name = wanted or client.DEFAULT_NAME
    if files.exists(marker):
        name = files.read_versioned(marker)["name"]
    if wanted and wanted != name:
        raise UserError(f"{folder} is served as {name}. Leave out --name, or use another folder.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a model. Use letters, digits, '_', '.' and '-'.")
    return name


def write_marker(folder: str, name: str) -> None:
    marker = os.path.join(folder, layout.MARKER_FILE)
    if not files.exists(marker):
        files.write_versioned(marker, {"name": name})


def _write_unless_edited(path: str, content: str, unedited: list[str]) -> str:
    """Returns what the file holds afterwards. People edit these files, and their edits stay."""
    if files.exists(path):
        stored = files.read_bytes(path).decode(errors="replace")
        if stored == content or stored not in unedited:
            return stored
    files.write_bytes(path, content.encode())
    return content


def write(folder: str, name: str, image: str) -> list[str]:
    """Brings the files up to date. Returns what their owner has to change in edited ones."""
    _write_unless_edited(os.path.join(folder, "batching.config"), _BATCHING, [])

    # Format version 1 wrote the same files without the policy and the timeout.
    models_path, wanted = os.path.join(folder, MODELS_FILE), _models(name)
    models = _write_unless_edited(models_path, wanted, [wanted.replace(_POLICY_LINE, "")])
    compose_path = os.path.join(folder, COMPOSE_FILE)
    ours = [_compose(name, IMAGE), _compose(name, IMAGE_WITH_ICU_DATA)]
    ours.append(ours[0].replace(_TIMEOUT_LINE, ""))
    compose = _write_unless_edited(compose_path, _compose(name, image), ours)

    advice = []
    if "model_version_policy" not in models:
        advice.append(f"To keep every version served, add {_POLICY_LINE.strip()} to {models_path}.")
    if "rest_api_timeout_in_ms" not in compose:
        flag = _TIMEOUT_LINE.split()[-1]
        advice.append(f"To allow answers after 30 s, add {flag} to {compose_path}.")
    if image == IMAGE_WITH_ICU_DATA and image not in compose:
        advice.append(f"Change the image in {compose_path} to {image}.")
    return advice
