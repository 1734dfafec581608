"""Renders the demo's synthetic clips: a coloured shape that moves, and sentences about it."""

import json
import os
import random

import av
from PIL import Image, ImageDraw

from grounded_lm.storage import files

SIZE, SECONDS, FRAME_RATE = 96, 3, 4
COLOURS = {
    "red": (230, 50, 50),
    "green": (50, 200, 70),
    "blue": (60, 90, 240),
    "yellow": (240, 220, 50),
    "purple": (170, 60, 210),
    "white": (245, 245, 245),
}
GROUNDS = {"sand": (150, 125, 85), "grass": (25, 85, 35), "water": (20, 65, 105)}
MOVES = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SHAPES = ("ring", "box")
PATTERNS = (
    "a {colour} {shape} moves {move} over the {ground}",
    "the {colour} {shape} is sliding {move}",
    "above the {ground} a {colour} {shape} drifts {move}",
    "we see a {colour} {shape} on the {ground}",
    "the {shape} is {colour} and it goes {move}",
)


def _render(path: str, scene: dict[str, str], rng: random.Random) -> None:
    (dx, dy), radius = MOVES[scene["move"]], rng.randint(17, 20)
    x0, y0 = (SIZE / 2 + rng.uniform(-4, 4) for _ in range(2))
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=FRAME_RATE)
        stream.width = stream.height = SIZE
        stream.bit_rate = 400_000
        for index in range(SECONDS * FRAME_RATE):
            travelled = 18 * (index / FRAME_RATE - 1)
            x, y = x0 + dx * travelled, y0 + dy * travelled
            image = Image.new("RGB", (SIZE, SIZE), GROUNDS[scene["ground"]])
            draw = ImageDraw.Draw(image)
            corners = (x - radius, y - radius, x + radius, y + radius)
            if scene["shape"] == "ring":
                draw.ellipse(corners, outline=COLOURS[scene["colour"]], width=6)
            else:
                draw.rectangle(corners, COLOURS[scene["colour"]])
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write(folder: str, count: int) -> tuple[str, dict[str, str]]:
    """Writes clips and `manifest.jsonl`. Returns the last clip, a test one, and what it shows."""
    os.makedirs(folder, exist_ok=True)
    rng, rows = random.Random(0), []
    choices = {"colour": COLOURS, "shape": SHAPES, "move": MOVES, "ground": GROUNDS}
    for index in range(count):
        scene = {name: rng.choice(list(options)) for name, options in choices.items()}
        name = f"clip{index:03d}"
        _render(os.path.join(folder, f"{name}.mp4"), scene, rng)
        texts = [pattern.format(**scene) for pattern in rng.sample(PATTERNS, 4)]
        split = "train" if index < 0.8 * count else "validation" if index < 0.9 * count else "test"
        rows.append(
            json.dumps({"id": name, "video": f"{name}.mp4", "texts": texts, "split": split})
        )
    files.write_lines(os.path.join(folder, "manifest.jsonl"), rows)
    return os.path.join(folder, f"{name}.mp4"), scene
