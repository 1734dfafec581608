import dataclasses

from grounded_lm.data import controls


def test_the_swapped_clip_comes_from_another_source(dataset):
    clips = [
        dataclasses.replace(c, source_id=str(i % 2)) for i, c in enumerate(dataset.clips("test"))
    ]
    source_of = {clip.frames.tobytes(): clip.source_id for clip in clips}
    for clip in controls.swapped(clips, clips):
        assert source_of[clip.frames.tobytes()] != clip.source_id
