"""Keras layers, which also work in a model of your own.

Shapes: B rows of text, C clips, T steps, N positions, F frames, D feature width, E embedding,
H hidden, U LSTM cells, V vocabulary.
"""

from grounded_lm.layers.frames import FrameEmbedding
from grounded_lm.layers.fusion import ConcatFusion, GatedFusion, LinearFusion
from grounded_lm.layers.lstm import ProjectedLSTM
from grounded_lm.layers.memory import ClipMemory
from grounded_lm.layers.output import OutputLayer
from grounded_lm.layers.phrases import PhraseRarity
from grounded_lm.layers.words import VectorPrediction, WordEmbedding

__all__ = [
    "ClipMemory",
    "ConcatFusion",
    "FrameEmbedding",
    "GatedFusion",
    "LinearFusion",
    "OutputLayer",
    "PhraseRarity",
    "ProjectedLSTM",
    "VectorPrediction",
    "WordEmbedding",
]
