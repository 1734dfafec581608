"""The files around the SavedModel: the server's configuration and the model card."""

import importlib.resources
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

from export import client, layout
from grounded_lm.errors import UserError
from grounded_lm.serving import backends, packing
from grounded_lm.storage import files

SERVING_VERSION = "2.20.0"

_BATCHING = f"""\
max_batch_size {{ value: {packing.MAX_ROWS} }}
batch_timeout_micros {{ value: 2000 }}
max_enqueued_batches {{ value: 100 }}
pad_variable_length_inputs: true
"""
_MODELS = """\
model_config_list {{
  config {{
    name: "{name}"
    base_path: "/models/{name}"
    model_platform: "tensorflow"
  }}
}}
"""
_COMPOSE = """\
services:
  serving:
    image: tensorflow/serving:{version}
    command:
      - --model_config_file=/models/{name}/models.config
      - --enable_batching
      - --batching_parameters_file=/models/{name}/batching.config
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
    if not files.exists(marker):
        name = wanted or client.DEFAULT_NAME
    elif (name := files.read_versioned(marker)["name"]) != (wanted or name):
        raise UserError(f"{folder} is served as {name}. Leave out --name, or use another folder.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a model. Use letters, digits, '_', '.' and '-'.")
    return name


def write_missing(folder: str, name: str) -> None:
    """Leaves existing files alone, because people edit them."""
    contents = {
        layout.MARKER_FILE: files.versioned_json({"name": name}) + "\n",
        "batching.config": _BATCHING,
        "models.config": _MODELS.format(name=name),
        "compose.yaml": _COMPOSE.format(name=name, version=SERVING_VERSION),
    }
    for file, content in contents.items():
        if not files.exists(path := os.path.join(folder, file)):
            files.write_bytes(path, content.encode())


def _facts(content: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """One line for each value. JSON's quoting keeps a user's text on its line."""
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from _facts(value, f"{prefix}{json.dumps(key)[1:-1]}.")
        else:
            shown = round(value, 4) if isinstance(value, float) else value
            yield f"{prefix}{json.dumps(key)[1:-1]}: {json.dumps(shown, ensure_ascii=False)}"


def model_card(run: Any, name: str, version: int, description: backends.Description) -> str:
    template = importlib.resources.files("export").joinpath("model_card.md.jinja").read_text()
    return jinja2.Template(
        template, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    ).render(
        name=name,
        version=version,
        description=description,
        tokenizer=run.tokenizer,
        features=[*_facts(vars(run.features))] if run.features else [],
        provenance=[*_facts(run.provenance)],
        metrics=[*_facts(run.metrics)],
        serving_version=SERVING_VERSION,
    )
