import collections

import hypothesis
from hypothesis import strategies as st

from beam_pipelines import splits


def test_a_large_corpus_is_split_by_the_hash_alone():
    sources = [splits.stable_hash(f"video{i}") for i in range(10_000)]
    assert splits.exceptions(sources) == {}
    counts = collections.Counter(splits.choose(source, {}) for source in sources)
    assert 430 < counts["validation"] < 570
    assert 430 < counts["test"] < 570


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(st.sets(st.integers(0, 300), min_size=1, max_size=40))
def test_any_small_corpus_has_usable_splits(sources):
    exceptions = splits.exceptions(sources)
    counts = collections.Counter(splits.choose(source, exceptions) for source in sources)
    assert counts["train"] > len(sources) / 2
    assert bool(counts["validation"]) == (len(sources) >= 3)
    assert bool(counts["test"]) == (len(sources) >= 5)
