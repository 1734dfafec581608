import subprocess

import numpy as np
import pytest

from grounded_lm.errors import MediaError
from grounded_lm.speech import sound
from tests.speech.talks import ffmpeg

PICTURE = ("-f", "lavfi", "-i", "testsrc=size=32x32:rate=5:duration=4")


def tone(seconds, rate=44_100):
    return "-f", "lavfi", "-i", f"sine=duration={seconds}:sample_rate={rate}"


def samples(path):
    return np.concatenate(list(sound.blocks(str(path))))


def loud_half_seconds(path):
    """Looks at the middle of each half second, away from any codec's edges."""
    found = samples(path)
    middles = range(sound.RATE // 4, len(found) - 400, sound.RATE // 2)
    return "".join("#" if np.abs(found[at : at + 400]).max() > 0.02 else "." for at in middles)


def test_samples_are_those_of_ffmpeg(tmp_path):
    ffmpeg(*PICTURE, *tone(4), "-ac", 2, "-c:a", "flac", tmp_path / "a.mkv")
    command = f"ffmpeg -v error -i {tmp_path}/a.mkv -ac 1 -ar 16000 -f f32le -".split()
    expected = np.frombuffer(subprocess.run(command, capture_output=True).stdout, np.float32)
    found = samples(tmp_path / "a.mkv")
    assert abs(len(found) - len(expected)) < 50
    np.testing.assert_allclose(found[:60_000], expected[:60_000], atol=1e-3)


def test_a_late_start_and_a_gap_keep_the_pictures_clock(tmp_path):
    gap = "aselect='not(between(t,2,3))'"
    ffmpeg(*PICTURE, "-itsoffset", 1, *tone(3), "-af", gap, "-c:a", "flac", tmp_path / "a.mkv")
    assert loud_half_seconds(tmp_path / "a.mkv") == "..##..##"


def test_joined_broadcasts_may_restart_their_clock_and_change_their_layout(tmp_path):
    ffmpeg(*tone(2), "-c:a", "aac", tmp_path / "1.ts")
    ffmpeg(*tone(2, 48_000), "-ac", 2, "-c:a", "aac", tmp_path / "2.ts")
    joined = (tmp_path / "1.ts").read_bytes() + (tmp_path / "2.ts").read_bytes()
    (tmp_path / "a.ts").write_bytes(joined)
    assert loud_half_seconds(tmp_path / "a.ts") == "#" * 8


def test_the_default_track_is_heard(tmp_path):
    silence = ("-f", "lavfi", "-i", "anullsrc=duration=1")
    tracks = ("-map", 0, "-map", 1, "-disposition:0", 0, "-disposition:1", "default")
    ffmpeg(*silence, *tone(1), *tracks, "-c:a", "flac", tmp_path / "a.mkv")
    assert loud_half_seconds(tmp_path / "a.mkv") == "##"


def test_a_file_without_sound_is_named(tmp_path):
    ffmpeg(*PICTURE, tmp_path / "a.mp4")
    with pytest.raises(MediaError, match=r"a\.mp4 has no sound"):
        sound.duration(str(tmp_path / "a.mp4"))


def test_reading_takes_only_the_blocks_that_it_needs():
    whole = np.arange(10 * sound.RATE, dtype=np.float32)
    blocks = iter(np.split(whole, 20))
    reader = sound.Sound(blocks)
    np.testing.assert_array_equal(reader.read(0, 2), whole[:32_000])
    np.testing.assert_array_equal(reader.read(1.25, 2), whole[20_000:52_000])
    assert next(blocks)[0] == 3.5 * sound.RATE
    assert len(reader.read(9, 2)) == sound.RATE // 2
    assert len(reader.read(12, 2)) == 0
