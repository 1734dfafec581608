import hypothesis
import pytest
from hypothesis import strategies as st

from grounded_lm.errors import UserError
from grounded_lm.video import sampling

centiseconds = st.integers(0, 6_000).map(lambda count: count / 100)


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(centiseconds, centiseconds, st.sampled_from([0.25, 1, 2, 5]))
def test_a_segment_gets_the_grid_points_inside_it_or_its_midpoint(start, lasts, rate):
    end = round(start + lasts, 2)
    inside = [step / rate for step in range(700) if start <= step / rate < min(end, 70)]
    expected = inside or [(start + min(end, 70)) / 2]
    found = sampling.moments("v", (start, end), rate, length=70)
    assert [moment / 1e6 for moment in found] == pytest.approx(expected)


def test_too_many_frames_are_refused():
    with pytest.raises(UserError, match="5,000 frames for one clip, over the limit of 4,096"):
        sampling.moments("v", (0, None), 1, length=5_000)


def test_a_word_gets_the_last_frame_that_is_not_after_it():
    moments = [2_000_000, 3_000_000, 4_000_000]
    assert [sampling.frame_at(moments, t) for t in (1.5, 2.9, 3.0, 9.0)] == [0, 0, 1, 2]


def test_few_frames_are_spread_evenly_however_long_the_clip():
    def seconds(span, length, max_frames):
        return [m / 1e6 for m in sampling.moments("a", span, 1, length, max_frames=max_frames)]

    assert seconds((2.0, 5.0), 60, 1) == [3.5]
    assert seconds((0.0, None), 0.8, 1) == [0.4]
    assert seconds((0.0, 99.0), 8, 4) == [1, 3, 5, 7]
    assert seconds((0.0, 2.0), 8, 4) == [0.5, 1.5]
    assert seconds((0.0, None), 10_000, 2) == [2_500, 7_500]
