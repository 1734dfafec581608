import pathlib
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from grounded_lm.errors import UserError
from grounded_lm.video import decode, sampling, timeline
from tests.video.footage import ffmpeg, needs_ffmpeg, player_frames, render, set_display_matrix

pytestmark = needs_ffmpeg


def ours(path, span=(0.0, None), rate=1):
    video = decode.open_video(str(path), rate)
    moments = sampling.moments(path, span, rate, video.length, video.cut)
    return np.stack(
        list(video.images(moments, lambda side, shorter: side * 64 // shorter, "bicubic"))
    )


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    # Neighbouring frames differ by over 20 on this scale.
    assert np.abs(actual.astype(int) - expected).mean(axis=(1, 2, 3)).max() < 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b_frames.mp4", "-g 12 -bf 3 -x264-params b-adapt=0:scenecut=0"),
        ("open_gop.mkv", "-g 7 -bf 3 -x264-params b-adapt=0:open-gop=1:scenecut=0"),
        ("intra_refresh.mp4", "-g 8 -x264-params intra-refresh=1:scenecut=0"),
        ("late_start.mkv", "-output_ts_offset 7.25"),
        ("broadcast.ts", "-c:v libx264 -g 9"),
        ("variable.mkv", r"-vf select=lt(n\,7)+gt(n\,23)*not(mod(n\,3)) -fps_mode vfr"),
        ("fragmented.mp4", "-g 5 -movflags frag_keyframe+empty_moov"),
        ("vp9.webm", "-c:v libvpx-vp9 -deadline realtime -g 15"),
        ("hevc.mp4", "-c:v libx265 -x265-params keyint=8:log-level=none:pools=1"),
        ("mpeg4.avi", "-c:v mpeg4 -q:v 2"),
        ("full_range.avi", "-c:v mjpeg -pix_fmt yuvj420p -q:v 2"),
        ("bt709.mp4", "-colorspace bt709"),
        ("ten_bit.mkv", "-pix_fmt yuv420p10le"),
        ("animation.gif", ""),
    ],
)
def test_frames_are_those_of_the_ffmpeg_command(tmp_path, name, options):
    path = render(tmp_path / name, options)
    assert_same(ours(path, rate=2), player_frames(path, 96, 64, rate=2))


@pytest.mark.parametrize("name", ["clip.avi", "clip.h264"])
def test_files_without_presentation_times_are_shown_in_order(tmp_path, name):
    options = "-c:v libx264 -bf 3 -x264-params b-adapt=0:scenecut=0"
    reference = render(tmp_path / "clip.mp4", options)
    assert_same(ours(render(tmp_path / name, options)), player_frames(reference, 96, 64))


@pytest.mark.parametrize(
    "matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1), (0, 1, 1, 0)]
)
def test_rotations_and_mirrors_are_applied(tmp_path, matrix):
    path = render(tmp_path / "turned.mp4", seconds=1)
    set_display_matrix(path, *matrix)
    assert_same(ours(path), player_frames(path, *((96, 64) if matrix[0] else (64, 96))))


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    clean = render(tmp_path / "clean.avi", "-c:v mpeg4 -metadata title=cafe")
    content = pathlib.Path(clean).read_bytes()
    assert content.count(b"cafe") == 1
    (tmp_path / "latin.avi").write_bytes(content.replace(b"cafe", "café".encode("latin-1")))
    assert_same(ours(tmp_path / "latin.avi"), ours(clean))


def test_opening_a_video_prints_no_warning(tmp_path):
    code = "import sys; from grounded_lm.video import decode; decode.Video(sys.argv[1])"
    command = [sys.executable, "-c", code, render(tmp_path / "clip.mp4", "")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_wide_pixels_are_stretched(tmp_path):
    path = render(tmp_path / "wide.mp4", "-vf setsar=2")
    assert_same(ours(path), player_frames(path, 192, 64))


def test_an_edit_list_hides_the_frames_before_the_cut(tmp_path):
    cut = tmp_path / "cut.mp4"
    ffmpeg("-ss", 1.3, "-i", render(tmp_path / "whole.mp4"), "-c", "copy", cut)
    assert_same(ours(cut), player_frames(cut, 96, 64))


def test_a_clock_that_starts_again_does_not_fold_the_video(tmp_path):
    halves = [render(tmp_path / f"{hue}.ts", "-c:v libx264", 3, hue=hue) for hue in (0, 100)]
    joined = join(tmp_path / "joined.ts", halves)
    assert_same(ours(joined), np.concatenate([player_frames(half, 96, 64) for half in halves]))


def test_the_last_frame_stays_while_the_sound_goes_on(tmp_path):
    path = render(tmp_path / "talk.mkv", "-f lavfi -i sine=d=4 -c:a pcm_s16le", seconds=2)
    last = player_frames(path, 96, 64, rate=10)[-1:]
    assert_same(ours(path, (3.0, 4.0)), last)


def test_short_clips_and_segments_at_the_edges(tmp_path):
    assert len(ours(render(tmp_path / "short.mp4", seconds=0.2))) == 1
    path = render(tmp_path / "clip.mp4")
    every = player_frames(path, 96, 64, rate=10)
    assert_same(ours(path, (2.0, 99.0)), every[[20, 30]])
    assert_same(ours(path, (1.2, 1.7)), every[[14]])
    assert_same(ours(path, (3.5, 99.0)), every[[37]])
    with pytest.raises(UserError, match="ends at 4 s, before the segment at 5 s"):
        ours(path, (5.0, 6.0))


def test_frames_that_nothing_needs_are_not_decoded(tmp_path, monkeypatch):
    path = render(tmp_path / "clip.mp4", "-g 10 -x264-params scenecut=0", seconds=12)
    decoded, original = [], decode.Video._decode

    def counting(self, *masks):
        for frame in original(self, *masks):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(decode.Video, "_decode", counting)
    assert_same(ours(path, (9.2, 9.5)), player_frames(path, 96, 64, rate=10)[[93]])
    assert 0 < len(decoded) <= 4


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", "-movflags faststart"), ("a.mkv", ""), ("a.avi", "")]
)
def test_a_truncated_file_keeps_the_segments_that_it_still_holds(tmp_path, name, options):
    path = pathlib.Path(render(tmp_path / name, f"-g 5 {options}", seconds=10))
    expected = player_frames(path, 96, 64)[:2]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert_same(ours(path, (0.0, 2.0)), expected)
    with pytest.raises(UserError, match="is truncated"):
        ours(path)


def test_unreadable_files_say_why(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.mp4")
    reasons = {
        "absent.mp4": "does not exist",
        "empty.mp4": "is empty",
        "text.mp4": "is not a readable video",
        "sound.mp4": "has no video stream",
    }
    for name, reason in reasons.items():
        with pytest.raises(UserError, match=f"{name} {reason}"):
            decode.duration(str(tmp_path / name))


def join(path, parts):
    path.write_bytes(b"".join(pathlib.Path(part).read_bytes() for part in parts))
    return path


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("ts", "-c:v libx264 -bf 0"),
        ("ts", "-c:v libx264 -bf 3"),
        ("ts", "-c:v libx264 -mpegts_start_pid {pid}"),
        ("ts", "-c:v libx264 -output_ts_offset {offset}"),
        ("mpg", "-c:v mpeg2video -q:v 2 -bf 2"),
    ],
)
@pytest.mark.parametrize("seconds", [0.5, 1])
def test_short_joined_recordings_follow_each_other(tmp_path, suffix, options, seconds):
    parts, expected = [], []
    for n in range(3):
        own = options.format(pid=300 + 10 * n, offset=0.2 * n)
        parts.append(render(tmp_path / f"{n}.{suffix}", own, seconds, rate=30, hue=80 * n))
        expected.append(player_frames(parts[-1], 96, 64, rate=2))
    joined = join(tmp_path / f"joined.{suffix}", parts)
    assert decode.duration(str(joined)) == pytest.approx(3 * seconds, abs=0.01)
    assert_same(ours(joined, rate=2), np.concatenate(expected))


@pytest.mark.parametrize("matrix", [0, 3, 4, 7, 8, 9, 10, 11, 12, 13, 14])
def test_a_rare_colour_matrix_gives_frames(tmp_path, matrix):
    tag = f"-bsf:v h264_metadata=matrix_coefficients={matrix}"
    path = render(tmp_path / "tagged.mp4", tag, seconds=1)
    # A newer ffmpeg command refuses these tags too, so it gets the one that stands in for each.
    usual = {4: 4, 7: 7, 9: 9, 10: 9}.get(matrix, 6)
    reference = render(tmp_path / "usual.mp4", tag.replace(f"={matrix}", f"={usual}"), seconds=1)
    assert_same(ours(path), player_frames(reference, 96, 64))


@pytest.mark.parametrize("suffix", ["png", "JPG", "bmp", "webp", "tif"])
def test_a_folder_of_images_is_a_video_in_the_order_of_their_numbers(tmp_path, suffix):
    expected = player_frames(render(tmp_path / "clip.mp4", seconds=1.2), 96, 64, rate=10)
    folder = tmp_path / "100%d"
    (folder / "other").mkdir(parents=True)
    (folder / "notes.txt").touch()
    (folder / f"other/frame0.{suffix}").touch()
    for number, image in enumerate(expected, 1):
        options = {"JPG": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
        Image.fromarray(image).save(folder / f"frame{number}.{suffix}", **options)
    assert_same(ours(folder, rate=3), expected)
    assert_same(ours(folder, (3.0, 3.9), rate=3), expected[9:])


def test_an_image_is_turned_as_its_exif_says(tmp_path):
    [upright] = player_frames(render(tmp_path / "clip.mp4", seconds=1), 96, 64)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "1.jpg", exif=exif, quality=100)
    assert_same(ours(tmp_path), upright[None])


def test_a_folder_that_is_no_video_says_why(tmp_path):
    with pytest.raises(UserError, match="is a folder without images"):
        ours(tmp_path)
    (tmp_path / "img_1.jpg").write_text("no picture")
    with pytest.raises(UserError, match=r"holds img_1\.jpg, which"):
        ours(tmp_path)
    for name in ("img_2.jpg", "flow_x_1.jpg"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"such as flow_x_1\.jpg and img_1\.jpg"):
        ours(tmp_path)


@pytest.mark.parametrize(("limit", "message"), [("MAX_PIXELS", "96x64"), ("MAX_SECONDS", "hours")])
def test_limits(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(timeline, limit, 2)
    with pytest.raises(UserError, match=message):
        decode.duration(render(tmp_path / "clip.mp4"))


def test_duration_and_thumbnails(tmp_path):
    path = render(tmp_path / "clip.mp4")
    assert decode.duration(path) == pytest.approx(4.0)
    thumbnails = np.stack(decode.thumbnails(path, 1.0, 3.0, 2, 32))
    assert_same(thumbnails, player_frames(path, 48, 32, rate=10)[[15, 25]])
