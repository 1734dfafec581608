"""The papers' equations in plain NumPy, one step and one sentence at a time."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def weights_of(model):
    """By Keras's paths without the model's own name, such as `lstm_0/kernel`."""
    return {w.path.removeprefix(f"{model.name}/"): w.numpy().astype("f8") for w in model.weights}


class LSTM:
    def __init__(self, weights, prefix):
        self.w = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        self.h = np.zeros(len(self.w["recurrent_kernel"]))
        self.c = np.zeros(len(self.w["bias"]) // 4)

    def __call__(self, x, kernel=None):
        kernel = self.w["kernel"] if kernel is None else kernel
        i, f, g, o = np.split(x @ kernel + self.h @ self.w["recurrent_kernel"] + self.w["bias"], 4)
        self.c = sigmoid(f) * self.c + sigmoid(i) * np.tanh(g)
        self.h = sigmoid(o) * np.tanh(self.c)
        if "projection" in self.w:
            self.h = self.h @ self.w["projection"]
        return self.h


def embed_frame(w, frame):
    return (frame - w["video/mean"]) * w["video/scale"] @ w["video/kernel"]


def language_model(w, fusion, tokens, frames):
    """Log-probabilities [T, V], where `frames` has one frame for each token."""
    lower, upper, rows = LSTM(w, "lstm_0/"), LSTM(w, "lstm_1/"), []
    for token, frame in zip(tokens, frames, strict=True):
        x = w["words/table"][token]
        v = None if fusion == "none" else embed_frame(w, frame)
        if fusion == "early":
            x = np.r_[x, v]
        elif fusion == "linear":
            x = x @ w["fuse/word_kernel"] + v @ w["fuse/video_kernel"]
        elif fusion == "gated":
            x = np.r_[x, sigmoid(x @ v) * v]
        x = lower(x)
        x = upper(np.r_[x, v] if fusion == "middle" else x)
        x = np.r_[x, v] if fusion == "late" else x
        rows.append(log_softmax(w["softmax/table"] @ x + w["softmax/bias"]))
    return np.array(rows)


def s2vt(w, tokens, frames):
    """Both LSTMs run through both phases, and layer 2 reads [layer 1; word; phase bit]."""
    lower, upper, blank = LSTM(w, "lower/"), LSTM(w, "upper/"), 0 * w["words/table"][0]
    kernel = np.vstack([w["upper/side_kernel"], w["upper/kernel"], w["phase"]])
    for frame in frames:
        upper(np.r_[lower(embed_frame(w, frame)), blank, 0], kernel)
    deep = "language_model/words/table" in w
    text, rows = LSTM(w, "language_model/lstm_0/") if deep else None, []
    for token in tokens:
        hidden = upper(np.r_[lower(blank), w["words/table"][token], 1], kernel)
        if deep:
            hidden = np.r_[hidden, text(w["language_model/words/table"][token])]
        rows.append(log_softmax(w["softmax/table"] @ hidden + w["softmax/bias"]))
    return np.array(rows)
