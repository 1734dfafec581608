"""Short videos with synthetic speech, from FFmpeg's flite filter."""

import subprocess

from grounded_lm.speech.alternatives import Hypothesis, Segment
from grounded_lm.speech.segments import Word


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def write(path, sentences, seconds):
    """`sentences` maps a second to what is said from then on."""
    graph = [f"testsrc=size=64x48:rate=2:duration={seconds}[out0]"]
    for index, (start, text) in enumerate(sentences.items()):
        graph.append(f"flite=voice=rms:text='{text}',adelay={round(1000 * start)}[s{index}]")
    inputs = "".join(f"[s{index}]" for index in range(len(sentences)))
    graph.append(f"{inputs}amix={len(sentences)}:normalize=0,apad=whole_dur={seconds}[out1]")
    ffmpeg("-f", "lavfi", "-i", ";".join(graph), path)
    return str(path)


def words(text, start=0.0, each=0.3):
    """Evenly timed words. A "|" is a pause of two seconds."""
    timed = []
    for word in text.split():
        if word != "|":
            timed.append(Word(f" {word}", start, start + each))
        start += 2 if word == "|" else each
    return timed


def segment(*texts, start=0.0, language="en"):
    hypotheses = [Hypothesis(words(text, start), -0.1 * rank) for rank, text in enumerate(texts)]
    return Segment(hypotheses, language, start, hypotheses[0].words[-1].end)
