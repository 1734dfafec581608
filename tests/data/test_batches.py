import collections
import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.data import records, sentences, stream
from grounded_lm.data.batches import Batcher
from grounded_lm.data.dataset import SPLITS
from grounded_lm.data.training_data import TrainingData
from grounded_lm.text.word_pieces import BOS, EOS, RESERVED, WordPieces
from grounded_lm.training.feeding import Feed
from tests import tiny


def rows(batch):
    """Each real sentence's targets, with the frames that its steps see."""
    laid = tf.nest.map_structure(np.array, batch.sentences)
    for targets, shown, length, clip in zip(*laid[1:], strict=True):
        if length:
            yield tuple(targets[:length]), batch.frames.numpy()[clip, shown[:length]].tobytes()


def test_a_record_round_trips():
    clip = tiny.clip("é", 1, np.random.default_rng(0), texts=2)
    clip = dataclasses.replace(
        clip, word_frames=[[0, 0, 1], []], video="a.mp4", start=1.5, end=86_399.123
    )
    found = records.deserialize(records.serialize(clip), tiny.WIDTH)
    np.testing.assert_equal(dataclasses.asdict(found), dataclasses.asdict(clip))


@pytest.mark.parametrize(("lag", "shown"), [(1, [3, 3, 5]), (0, [3, 5, 5])])
def test_lay_out_adds_no_false_end_to_a_cut_sentence(lag, shown):
    pieces, frames = tf.constant([[7, 8, 0], [7, 8, 9]]), tf.constant([[3, 5, 0], [0, 1, 2]])
    laid = sentences.lay_out(
        tiny.TOKENIZER, pieces, frames, tf.constant([2, 4]), tf.range(2), lag, 3
    )
    assert laid.inputs.numpy().tolist() == [[BOS, 7, 8]] * 2
    assert laid.targets.numpy().tolist() == [[7, 8, EOS], [7, 8, 9]]
    assert laid.frame_index.numpy().tolist()[0] == shown


@pytest.mark.parametrize(("group", "static"), [(1, False), (3, False), (3, True)])
def test_every_step_of_every_text_appears_once_with_its_frame(group, static, dataset):
    """Texts of up to eight steps, in rows of three."""
    batcher = Batcher(
        tiny.resolved("lm_middle").model, tiny.TOKENIZER, 7 // group, group, 3, static
    )
    expected, found, inputs = [], [], []
    for clip in dataset.clips("train"):
        for pieces, frames in zip(clip.pieces, clip.piece_frames, strict=True):
            targets, seen = [*pieces, EOS], clip.frames[[frames[0], *frames]]
            for first in range(0, len(targets), 3):
                row = slice(first, first + 3)
                expected.append((tuple(targets[row]), seen[row].tobytes()))
                inputs.append(tuple([BOS, *pieces][row]))
    found_inputs = []
    for batch in batcher.in_order(dataset, dataset.shards("train")):
        found += rows(batch)
        laid = zip(batch.sentences.inputs.numpy(), batch.sentences.lengths.numpy(), strict=True)
        found_inputs += [tuple(row[:length]) for row, length in laid if length]
    assert sorted(found) == sorted(expected)
    assert sorted(found_inputs) == sorted(inputs)


def test_a_model_with_other_pieces_gets_the_texts_encoded_again_with_their_word_times(tmp_path):
    clip = tiny.clip("a", 0, np.random.default_rng(0), texts=1)
    frames = np.eye(tiny.WIDTH, dtype="f2")
    clip = dataclasses.replace(clip, frames=frames, texts=["cats playing"], word_frames=[[4, 1]])
    data = tiny.write_clips(str(tmp_path), {split: [clip] for split in SPLITS}, shards=1)
    other = WordPieces([*RESERVED, "playing", "##s", "cat"], "wordpiece")
    batcher = Batcher(tiny.resolved("lm_middle").model, other, 1, 1, 9)
    (batch,) = batcher.in_order(data, data.shards("train"))
    assert list(rows(batch)) == [((6, 5, 4, EOS), frames[[4, 4, 4, 1]].tobytes())]


@pytest.fixture
def lanes(dataset, monkeypatch):
    monkeypatch.setattr(stream, "ROUND_TEXTS", 2 * dataset.splits["train"].texts)
    return stream.Stream(
        [dataset], Batcher(tiny.resolved("lm_middle").model, tiny.TOKENIZER, 16, 1, 9), 0, 2, 50
    )


def test_the_lanes_of_a_round_cover_every_text_equally(lanes, dataset):
    seen = collections.Counter()
    for lane in range(2):
        for _, batch in lanes.lane(lane).take_while(lambda position, _: position[0] == 0):
            seen.update(targets[:-1] for targets, _ in rows(batch))
    texts = [tuple(pieces) for clip in dataset.clips("train") for pieces in clip.pieces]
    assert seen == collections.Counter(texts * 4)


def test_a_lane_starts_again_from_any_position(lanes):
    whole = [(at.numpy().tolist(), list(rows(batch))) for at, batch in lanes.lane(1).take(70)]
    assert whole[-1][0][0] >= 2
    ends = [index for index, (a, b) in enumerate(itertools.pairwise(whole)) if a[0][0] != b[0][0]]
    for index in (3, ends[0], ends[0] + 4):
        rest = lanes.lane(1, whole[index][0]).take(30)
        found = [(at.numpy().tolist(), list(rows(batch))) for at, batch in rest]
        assert found == whole[index + 1 : index + 31]


def test_datasets_mix_in_proportion_to_their_texts(lanes, dataset, tmp_path):
    text = tiny.write_dataset(str(tmp_path), video=False, sizes=(144, 1, 1))
    batches = dataclasses.replace(lanes, datasets=[dataset, text], lanes=1).lane(0).take(150)
    with_video = np.concatenate([batch.num_frames > 0 for _, batch in batches])
    assert with_video.mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(("group", "groups_in_epoch"), [(2, 96), (40, 48)])
def test_a_batch_may_be_counted_in_clips(group, groups_in_epoch, dataset):
    config = tiny.resolved("s2vt", "train.batch_clips=3", f"train.texts_per_clip={group}")
    feed = Feed(TrainingData([dataset], tiny.TOKENIZER), config, tiny.cluster())
    batches = list(feed.batcher.in_order(dataset, dataset.shards("train")))
    assert len(batches) == feed.steps_per_epoch == groups_in_epoch / 3
    assert {len(batch.frames) for batch in batches} == {3}
    tokens = [int(tf.reduce_sum(batch.sentences.lengths)) for batch in batches]
    assert np.mean(tokens) == pytest.approx(feed.tokens_per_step)
