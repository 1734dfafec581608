"""Small videos made by the ffmpeg command, whose own decoding is the tests' reference."""

import pathlib
import shutil
import struct
import subprocess

import numpy as np
import pytest

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def render(path, options="", seconds=4, rate=10, hue=0):
    """A picture in which every frame differs plainly from the next, and no two sides match."""
    picture = (
        f"color=s=96x64:r={rate}:d={seconds},format=gbrp,"
        f"geq=r='mod(N*67+{hue},256)':g='2*X':b='mod(floor(N/4)*45,128)+2*Y',format=yuv420p"
    )
    ffmpeg("-f", "lavfi", "-i", picture, *options.split(), path)
    return str(path)


def shots(path, parts, rate=10):
    """Joins test pictures, each given as an ffmpeg source and its seconds. "color" is black."""
    graph = ""
    for number, (source, seconds) in enumerate(parts):
        graph += f"{source}{':' if '=' in source else '='}s=96x64:r={rate}:d={seconds}[{number}];"
    graph += "".join(f"[{number}]" for number in range(len(parts)))
    ffmpeg("-f", "lavfi", "-i", f"{graph}concat={len(parts)},format=yuv420p", path)
    return str(path)


def set_display_matrix(path, a, b, c, d):
    """Edits an MP4's track header, since ffmpeg's flags for this differ between versions."""
    content = bytearray(pathlib.Path(path).read_bytes())
    struct.pack_into(
        ">5i", content, content.rindex(b"tkhd") + 44, *(v << 16 for v in (a, b, 0, c, d))
    )
    pathlib.Path(path).write_bytes(content)


def player_frames(path, width, height, rate=1):
    """What ffmpeg shows at each multiple of 1/rate."""
    filters = f"fps={rate}:start_time=0:round=up,scale={width}:{height}:flags=bicubic"
    raw = ffmpeg("-i", path, "-vf", filters, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
