"""Replays requests through a graph-mode session, with no import of this project.

usage: python standalone.py VERSION_FOLDER < requests.json > replies.json
"""

import base64
import json
import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401


def unwrap(entry):
    return base64.b64decode(entry["b64"]) if "b64" in entry else entry


with tf.compat.v1.Session(graph=tf.Graph()) as session:
    definitions = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    replies = {}
    for request in json.load(sys.stdin, object_hook=unwrap):
        name = request["signature_name"]
        definition = definitions[name]
        feeds = {definition.inputs[key].name: value for key, value in request["inputs"].items()}
        fetches = {key: info.name for key, info in definition.outputs.items()}
        replies[name] = {key: a.tolist() for key, a in session.run(fetches, feeds).items()}
assert not {"grounded_lm", "export"} & sys.modules.keys()
json.dump(replies, sys.stdout, default=bytes.decode)
