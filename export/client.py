"""A client for TF Serving's REST API. It does not import TensorFlow."""

import base64
import json
import re
import urllib.parse
from typing import Any

import numpy as np
import requests

from grounded_lm.errors import UserError
from grounded_lm.serving import backends

DEFAULT_NAME = "grounded_lm"
DEFAULT_TIMEOUT = 60.0
_CONNECT_TIMEOUT = 5.0


def _encode_bytes(value: bytes) -> Any:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def request_body(signature: str, inputs: backends.Arrays) -> str:
    """A predict request in the columnar format."""
    columns = {name: array.tolist() for name, array in inputs.items()}
    body = {"signature_name": signature, "inputs": columns}
    return json.dumps(body, default=_encode_bytes, separators=(",", ":"))


def _array(nested: Any) -> np.ndarray:
    array = np.array(nested, object)
    if array.size and isinstance(array.flat[0], str):
        return backends.strings(array)
    numbers = np.array(nested)
    return numbers.astype(np.int32 if numbers.dtype.kind == "i" else np.float32)


def read_outputs(outputs: dict[str, Any]) -> backends.Arrays:
    return {name: _array(value) for name, value in outputs.items()}


class RestBackend:
    """Calls `http://HOST:PORT[/v1/models/NAME[/versions/N]]`."""

    def __init__(self, url: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        if not 0 < timeout < float("inf"):
            raise UserError(f"the timeout is {timeout}. Give a positive number of seconds.")
        url = url.rstrip("/").removesuffix(":predict")
        try:
            path = urllib.parse.urlsplit(url).path
        except ValueError as error:
            raise UserError(f"the server's URL is malformed: {error}.") from error
        self._url = url if path else f"{url}/v1/models/{DEFAULT_NAME}"
        self.name = re.sub(r"//[^/]*@", "//", self._url, count=1)  # Messages show no password.
        self._timeout = timeout
        self._session = requests.Session()

    def _post(self, body: str) -> requests.Response:
        try:
            return self._session.post(
                f"{self._url}:predict",
                data=body.encode(),
                headers={"Content-Type": "application/json"},
                timeout=(min(_CONNECT_TIMEOUT, self._timeout), self._timeout),
                allow_redirects=False,
            )
        except requests.ReadTimeout as error:
            raise UserError(
                f"{self.name} did not answer within {self._timeout:g} s. Raise the timeout."
            ) from error
        except requests.RequestException as error:
            raise UserError(
                f"{self.name} cannot be reached ({type(error).__name__}). Check that the server "
                "is running, and that this is its REST port, usually 8501."
            ) from error

    def call(self, signature: str, /, **inputs: np.ndarray) -> backends.Arrays:
        response = self._post(request_body(signature, inputs))
        try:
            reply = json.loads(response.content)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            reply = {}
        if response.status_code != 200:
            detail = reply.get("error") or " ".join(response.text.split())[:200]
            raise UserError(
                f"{self.name} answered {signature} with {response.status_code}: {detail}"
            )
        # Every signature has several outputs, so the server always names them.
        if not isinstance(reply.get("outputs"), dict):
            raise UserError(f"{self.name} does not answer as a served grounded-lm export does.")
        return read_outputs(reply["outputs"])

    def describe(self) -> backends.Description:
        return backends.ask_description(self)
