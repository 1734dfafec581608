"""PyTorch peer: the S2VT captioner at the released size, with random weights.

usage: s2vt.py {train,search}      prints one JSON line

`train` follows the usual recipe: one (clip, caption) pair per row. `search` is a batched beam
search, run for a fixed number of steps so that random weights do not decide the time.
"""

import json
import sys
import time

import torch
from torch import nn

VOCAB, FEATURE_WIDTH, EMBED, CELL = 12_000, 4096, 500, 1000
FRAMES, WORDS, BATCH, BEAM = 28, 9, 32, 5


class S2VT(nn.Module):
    def __init__(self, vocab: int, width: int, embed: int, cell: int) -> None:
        super().__init__()
        self.video = nn.Linear(width, embed)
        self.words = nn.Embedding(vocab, embed)
        self.lower = nn.LSTM(embed, cell, batch_first=True)
        self.upper = nn.LSTM(cell + embed + 1, cell, batch_first=True)
        self.output = nn.Linear(cell, vocab)

    def encode(self, frames: torch.Tensor) -> list[torch.Tensor]:
        hidden, lower = self.lower(self.video(frames))
        _, upper = self.upper(nn.functional.pad(hidden, (0, self.words.embedding_dim + 1)))
        return [*lower, *upper]

    def decode(
        self, tokens: torch.Tensor, state: list[torch.Tensor]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        words = self.words(tokens)
        hidden, lower = self.lower(torch.zeros_like(words), state[:2])
        hidden, upper = self.upper(
            nn.functional.pad(torch.cat([hidden, words], 2), (0, 1), value=1), state[2:]
        )
        return self.output(hidden), [*lower, *upper]


def train_step(model: S2VT, optimizer: torch.optim.Optimizer, frames: torch.Tensor) -> None:
    tokens = torch.randint(VOCAB, (BATCH, WORDS + 1))
    logits, _ = model.decode(tokens[:, :-1], model.encode(frames))
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 10.0)
    optimizer.step()
    optimizer.zero_grad()


@torch.inference_mode()
def search(model: S2VT, frames: torch.Tensor) -> None:
    state = model.encode(frames)
    tokens, scores = torch.zeros(BATCH, 1, dtype=torch.long), torch.zeros(BATCH, 1)
    for _ in range(WORDS):
        logits, state = model.decode(tokens[:, -1:], state)
        width = scores.shape[1]
        totals = scores[..., None] + logits.log_softmax(-1).view(BATCH, width, VOCAB)
        scores, best = totals.flatten(1).topk(BEAM)
        parents = (best // VOCAB + torch.arange(BATCH)[:, None] * width).flatten()
        tokens = torch.cat([tokens[parents], (best % VOCAB).view(-1, 1)], 1)
        state = [s[:, parents] for s in state]


if __name__ == "__main__":
    job = sys.argv[1]
    network = S2VT(VOCAB, FEATURE_WIDTH, EMBED, CELL)
    sgd = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    clips, times = torch.randn(BATCH, FRAMES, FEATURE_WIDTH), []
    for _ in range(7):
        start = time.perf_counter()
        train_step(network, sgd, clips) if job == "train" else search(network, clips)
        times.append(time.perf_counter() - start)
    unit = "captions_per_s" if job == "train" else "clips_per_s"
    print(json.dumps({"job": f"s2vt {job}", unit: round(BATCH * 6 / sum(times[1:]), 1)}))
