import json

import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats import archives, nbest

LISTS = {
    "utt-1": [(f"word {n}", -1.5 * n) for n in range(11)],
    "utt-2": [("", -0.5), ('"quoted', -2.0)],
}
REFERENCES = {"utt-1": "word 3", "utt-2": "quoted"}


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return str(path)


def objects(id):
    return [{"text": text, "score": score} for text, score in LISTS[id]]


def archive(folder):
    return write(folder / "ref", [f"{id} {text}" for id, text in REFERENCES.items()])


def jsonl(folder):
    rows = [{"id": id, "reference": REFERENCES[id], "hypotheses": objects(id)} for id in LISTS]
    return write(folder / "lists", map(json.dumps, rows)), None


def mlm(folder):
    content = {
        id: {f"hyp_{n}": item for n, item in enumerate(objects(id), 1)} | {"ref": REFERENCES[id]}
        for id in LISTS
    }
    return write(folder / "lists", [json.dumps(content, indent=1, sort_keys=True)]), None


def kaldi(folder):
    rows = sorted((f"{id}-{n}", *h) for id in LISTS for n, h in enumerate(LISTS[id], 1))
    write(folder / "text", [f"{key} {text}" for key, text, _ in rows])
    write(folder / "ac_cost", [f"{key} {-score - 4}" for key, _, score in rows])
    write(folder / "lm_cost", [f"{key} 4" for key, _, _ in reversed(rows)])
    return str(folder), archive(folder)


def espnet(folder):
    for job, id in enumerate(LISTS):
        for n, (text, score) in enumerate(LISTS[id], 1):
            rank = folder / f"output.{job}" / f"{n}best_recog"
            write(rank / "text", [f"{id} {text}"])
            write(rank / "score", [f"{id} tensor({score}, device='cuda:0')"])
    return str(folder), archive(folder)


def nemo(folder):
    padded = [(hypotheses + [hypotheses[-1]] * 11)[:11] for hypotheses in LISTS.values()]
    manifest = [{"audio_filepath": f"/a/{id}.wav", "text": REFERENCES[id]} for id in LISTS]
    rows = [f"{text}\t{score}" for hypotheses in padded for text, score in hypotheses]
    return write(folder / "lists", rows), write(folder / "manifest", map(json.dumps, manifest))


@pytest.mark.parametrize("layout", [jsonl, mlm, kaldi, espnet, nemo])
def test_every_layout_gives_the_same_lists(tmp_path, layout):
    found = [nbest.best_first(utterance) for utterance in nbest.read(*layout(tmp_path))]
    assert found == [nbest.Utterance(id, LISTS[id], REFERENCES[id]) for id in LISTS]


def test_the_acoustic_scale_weighs_only_acoustic_costs(tmp_path):
    found = nbest.read(*kaldi(tmp_path), acoustic_scale=0.1)
    assert found[1].scores == pytest.approx([0.35 - 4, 0.2 - 4])


def test_best_first_orders_and_cleans():
    utterance = nbest.Utterance("u", [("a  b", 1), ("c", 2), ("a b", 3), ("d", float("-inf"))])
    assert nbest.best_first(utterance).hypotheses == [("a b", 3), ("c", 2)]
    assert nbest.best_first(utterance, costs=True).hypotheses == [("a b", -1), ("c", -2)]


def test_an_utterance_that_was_not_decoded_gets_an_empty_list(tmp_path):
    found = nbest.read(jsonl(tmp_path)[0], write(tmp_path / "ref", ["utt-1 x", "lost y z"]))
    assert found[-1] == nbest.Utterance("lost", [], "y z")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['{"id": 1, "hypotheses": []}', "{oops"], "line 2: not valid JSON"),
        (['{"id": 1, "hypotheses": []}'] * 2, "twice"),
        (['{"id": 1, "hypotheses": ["a"]}'], 'line 1: .* "text" and "score"'),
        (['{"id": 1, "hypotheses": [{"text": "a", "score": NaN}]}'], "not a number"),
        (['{"id": 1, "hypotheses": [], "clip": "c", "start": 2, "end": 1}'], "not a span"),
        (['{"id": 1, "hyps": []}'], "JSON Lines"),
        (["a\t-1,5"], "line 1: the score '-1,5'"),
        (["a\t-1"], "Give its manifest"),
        ([json.dumps({"id": 1, "hypotheses": [{"text": "", "score": 0}] * 1001})], "best 1,000"),
        ([""], "is empty"),
    ],
)
def test_bad_files(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        nbest.read(write(tmp_path / "lists", lines))


def test_parallel_files_that_disagree_are_refused(tmp_path):
    lists, manifest = nemo(tmp_path)
    with pytest.raises(UserError, match="do not divide evenly"):
        nbest.read(write(tmp_path / "lists", ["a\t1"] * 3), manifest)
    lists, references = kaldi(tmp_path)
    write(tmp_path / "lm_cost", ["utt-1-1 4"])
    with pytest.raises(UserError, match="only one of text and lm_cost"):
        nbest.read(lists, references)


def test_segments(tmp_path):
    path = write(tmp_path / "segments", ["a film 1.5 3", "b\tfilm\t3\t-1", "c clip"])
    assert archives.read_segments(path) == {
        "a": ("film", 1.5, 3),
        "b": ("film", 3, None),
        "c": ("clip", 0, None),
    }
