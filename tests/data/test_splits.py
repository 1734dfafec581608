import collections

import hypothesis
from hypothesis import strategies as st

from grounded_lm.data import sources, splits
from grounded_lm.data.recognition import Footage

quick = hypothesis.settings(derandomize=True, deadline=None, max_examples=60)


def video(content, name=None, texts=1, given="", **fields):
    name = name or f"video{content}"
    return Footage(name, [f"file:{content}"], texts=texts, splits=[given], **fields)


def homes(footage, earlier=()):
    assigned, catalogue = splits.assign(footage, earlier)
    return [source.home for source in assigned], catalogue


def test_a_large_corpus_is_split_by_the_hash_alone():
    counts = collections.Counter(homes([video(i) for i in range(10_000)])[0])
    assert 430 < counts["validation"] < 570
    assert 430 < counts["test"] < 570


@quick
@hypothesis.given(st.sets(st.integers(0, 999), min_size=1, max_size=40))
def test_any_small_corpus_has_usable_splits(contents):
    found, _ = homes([video(content, texts=content) for content in sorted(contents)])
    counts = collections.Counter(found)
    assert found[-1] == "train"  # The largest.
    assert counts["train"] >= len(contents) - 2 * max(len(contents) // 5, 1)
    assert bool(counts["validation"]) == (len(contents) >= 2)
    assert bool(counts["test"]) == (len(contents) >= 3)


@quick
@hypothesis.given(st.lists(st.sets(st.integers(0, 30), min_size=1), min_size=2, max_size=6))
def test_a_video_keeps_its_split_while_others_come_and_go_and_all_are_renamed(versions):
    first_home, catalogue = {}, []
    for number, contents in enumerate(versions):
        footage = [video(content, f"{number}-{content}") for content in contents]
        found, catalogue = homes(footage, catalogue)
        for content, home in zip(contents, found, strict=True):
            assert first_home.setdefault(content, home) == home


def test_content_counts_before_names():
    before, catalogue = homes([video(i, name) for i, name in enumerate("abc")])
    after, _ = homes([video(i, name) for i, name in enumerate("bca")], catalogue)
    assert after == before


def test_an_edited_video_and_one_that_turns_up_are_known_by_name():
    earlier = [video(0, "old/a"), video(1, "old/b"), Footage("old/c", texts=1, splits=[""])]
    before, _ = splits.assign(earlier, [])
    after, _ = splits.assign([video(i + 7, f"new/{name}") for i, name in enumerate("abc")], before)
    assert [(s.id, s.home) for s in after] == [(s.id, s.home) for s in before]
    assert sources.having(after, sources.fingerprints(before[:1])) == {before[0].id}


def test_a_copy_joins_two_named_sources_and_training_wins():
    named = [video(i, name, is_named=True) for i, name in enumerate("abc")]
    _, catalogue = homes(named)
    copies = [video(0, name, is_named=True) for name in "bc"]
    found, catalogue = homes(named + copies, catalogue)
    assert set(found) == {"train"}
    assert len(catalogue) == 1


def test_rows_without_a_split_follow_their_video_s_own():
    found, _ = homes([video(0, "a", given="test"), video(0, "copy"), video(1), video(2)])
    assert found[:2] == ["test", "test"]
    assert sorted(found[2:]) == ["train", "validation"]


def test_unrelated_videos_of_one_name_are_not_confused():
    [mine], _ = splits.assign([video(0, "intro")], [])
    [yours], _ = splits.assign([video(1, "intro")], [])
    [subtitles], _ = splits.assign([Footage("intro", splits=[""])], [])
    assert not sources.having([yours], sources.fingerprints([mine]))
    assert sources.having([yours], sources.fingerprints([subtitles]))
    assert sources.having([subtitles], sources.fingerprints([mine]))
