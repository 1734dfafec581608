"""Replays requests through a graph-mode session, with no import of this project.

usage: python standalone.py VERSION_FOLDER < requests.json > replies.json
"""

import json
import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    definitions = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    replies = {}
    for name, inputs in json.load(sys.stdin).items():
        feeds = {definitions[name].inputs[key].name: value for key, value in inputs.items()}
        fetches = {key: info.name for key, info in definitions[name].outputs.items()}
        replies[name] = {key: a.tolist() for key, a in session.run(fetches, feeds).items()}
assert not {"grounded_lm", "export"} & sys.modules.keys()
json.dump(replies, sys.stdout, default=bytes.decode)
