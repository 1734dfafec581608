"""A loopback stand-in for TF Serving: its documented REST protocol over a real export."""

import base64
import contextlib
import http.server
import json
import os
import threading

import numpy as np
import tensorflow as tf

from export.session import SessionBackend


def merge(requests):
    """Joins requests as a batching server does: each tensor is padded with its first element."""
    merged = {}
    for name in requests[0]:
        arrays = [request[name] for request in requests]
        shape = np.max([array.shape for array in arrays], axis=0)[1:]
        padded = [np.full([len(a), *shape], a.flat[0], a.dtype) for a in arrays]
        for target, array in zip(padded, arrays, strict=True):
            target[tuple(map(slice, array.shape))] = array
        merged[name] = np.concatenate(padded)
    return merged


def _tensor(value, info):
    dtype = tf.as_dtype(info.dtype)
    if dtype == tf.string:
        decode = np.vectorize(
            lambda v: base64.b64decode(v["b64"]) if isinstance(v, dict) else v.encode(), [object]
        )
        array = decode(np.array(value, object))
    else:
        array = np.array(value).astype(dtype.as_numpy_dtype, casting="same_kind")
    tf.TensorShape(info.tensor_shape).assert_is_compatible_with(array.shape)
    return array


def _predict(session, request, max_batch_size):
    name = request.get("signature_name", "serving_default")
    if name not in session.signatures:
        raise ValueError(f'Serving signature name: "{name}" not found in signature def')
    infos = session.signatures[name].inputs
    inputs = {key: _tensor(request["inputs"][key], info) for key, info in infos.items()}
    (rows,) = {len(array) for array in inputs.values()}
    if rows > max_batch_size or not all(array.size for array in inputs.values()):
        raise ValueError("the request cannot be batched")
    outputs = {key: array.tolist() for key, array in session.call(name, **inputs).items()}
    return {"outputs": outputs if len(outputs) > 1 else next(iter(outputs.values()))}


@contextlib.contextmanager
def listen(respond):
    """Serves `respond(path, body) -> (code, bytes)`, and yields the URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            code, body = respond(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            with contextlib.suppress(ConnectionError):
                self.send_response(code)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve(folder, name="grounded_lm"):
    session = SessionBackend(folder)
    version = os.path.basename(session.name)
    with open(f"{folder}/batching.config") as config:
        max_batch_size = int(config.read().split("max_batch_size { value: ")[1].split()[0])

    def respond(path, body):
        if path.replace(f"/versions/{version}", "") != f"/v1/models/{name}:predict":
            return 404, json.dumps({"error": f"Servable not found for request: {path}"}).encode()
        try:
            code, reply = 200, _predict(session, json.loads(body), max_batch_size)
        except (KeyError, TypeError, ValueError, tf.errors.OpError) as error:
            code, reply = 400, {"error": str(error)}
        return code, json.dumps(reply, default=bytes.decode).encode()

    return listen(respond)
