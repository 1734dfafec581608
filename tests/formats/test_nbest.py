import json

import pyarrow
import pyarrow.parquet
import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats import nbest, utterances

LISTS = {
    "utt-1": [(f"word {n}", -1.5 * n) for n in range(11)],
    "utt-2": [("", -0.5), ('"quoted', -2.0)],
}
REFERENCES = {"utt-1": "word 3", "utt-2": "quoted"}


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return str(path)


def read(lists, references=None, **options):
    return utterances.read(lists, references, **options)[0]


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


def flat_table(folder):
    rows = [f"{score}\t{id}\t{text}" for id in LISTS for text, score in LISTS[id]]
    return write(folder / "lists.tsv", ["Score\tutt_id\tHypothesis", *rows]), archive(folder)


def parquet(folder):
    rows = [{"id": id, "reference": REFERENCES[id], "hypotheses": objects(id)} for id in LISTS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "lists.parquet")
    return str(folder / "lists.parquet"), None


@pytest.mark.parametrize("layout", [jsonl, mlm, kaldi, espnet, nemo, flat_table, parquet])
def test_every_layout_gives_the_same_lists(tmp_path, layout):
    expected = [nbest.Utterance(id, LISTS[id], REFERENCES[id]) for id in LISTS]
    assert read(*layout(tmp_path)) == expected


def test_the_acoustic_scale_weighs_only_acoustic_costs(tmp_path):
    found = read(*kaldi(tmp_path), acoustic_scale=0.1)
    assert found[1].scores == pytest.approx([0.35 - 4, 0.2 - 4])


def test_best_first_orders_and_cleans():
    utterance = nbest.Utterance("u", [("a b", 1), ("c", 2), ("a b", 3), ("d", float("-inf"))])
    assert utterances.best_first(utterance).hypotheses == [("a b", 3), ("c", 2)]
    assert utterances.best_first(utterance, costs=True).hypotheses == [("a b", -1), ("c", -2)]


def test_an_utterance_that_was_not_decoded_gets_an_empty_list(tmp_path):
    found = read(jsonl(tmp_path)[0], write(tmp_path / "ref", ["utt-1 x", "lost y z"]))
    assert found[-1] == nbest.Utterance("lost", [], "y z")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['{"id": 1, "hypotheses": []}', "{oops"], "line 2: not valid JSON"),
        (['{"id": 1, "hypotheses": []}'] * 2, "twice"),
        (['{"id": 1, "hypotheses": ["a"]}'], 'line 1: .* "text" and "score"'),
        (['{"id": 1, "hypotheses": [{"text": "a", "score": NaN}]}'], "not a number"),
        (['{"id": 1, "hypotheses": [], "clip": "c", "start": 2, "end": 1}'], "before the start"),
        (['{"id": 1, "hyps": []}'], "columns are 'id', 'hyps'"),
        (["a\t-1,5"], "line 1: the score '-1,5'"),
        (["a\t-1"], "Give its manifest"),
        ([json.dumps({"id": 1, "hypotheses": [{"text": "", "score": 0}] * 1001})], "best 1,000"),
        ([""], "is empty"),
    ],
)
def test_bad_files(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / "lists", lines))


def test_parallel_files_that_disagree_are_refused(tmp_path):
    lists, manifest = nemo(tmp_path)
    with pytest.raises(UserError, match="do not divide evenly"):
        read(write(tmp_path / "lists", ["a\t1"] * 3), manifest)
    lists, references = kaldi(tmp_path)
    write(tmp_path / "lm_cost", ["utt-1-1 4"])
    with pytest.raises(UserError, match="only one of text and lm_cost"):
        read(lists, references)


@pytest.mark.parametrize(
    "rows",
    [
        ["the kite is up\t-3", "we stir a pot\t-1", "we stir a pod\t-2", "we stir the pot\t-4"],
        ["the kite is up\t-1", "the kite is out\t-2", "a kite is out\t-3", "we stir a pot\t-4"],
    ],
)
def test_nemo_lists_of_uneven_length_are_not_dealt_out(tmp_path, rows):
    _, manifest = nemo(tmp_path)
    with pytest.raises(UserError, match="belong to a neighbour"):
        read(write(tmp_path / "lists", rows), manifest)


def test_nemo_lists_that_the_scores_show_to_be_even_may_have_alike_neighbours(tmp_path):
    _, manifest = nemo(tmp_path)
    rows = ["stir the pot\t-1", "stir the pod\t-2", "stir the pot\t-1", "star their pot\t-2"]
    found = read(write(tmp_path / "lists", rows), manifest)
    assert [u.texts[1] for u in found] == ["stir the pod", "star their pot"]


def test_nemo_lists_need_not_be_sorted(tmp_path):
    _, manifest = nemo(tmp_path)
    rows = ["the kite\t-2", "a kite\t-1", "we stir\t-3", "we star\t-4"]
    found = read(write(tmp_path / "lists", rows), manifest)
    assert [u.texts for u in found] == [["a kite", "the kite"], ["we stir", "we star"]]


def test_nemo_offsets_place_utterances(tmp_path):
    rows = [
        {"audio_filepath": "/a/talk.wav", "offset": t, "duration": 2, "text": "a"} for t in (0, 5)
    ]
    manifest = write(tmp_path / "m.json", map(json.dumps, rows))
    found = read(write(tmp_path / "lists", ["[noise] a\t-1", "b\t-2"]), manifest)
    assert [(u.id, u.place) for u in found] == [
        ("talk", ("talk", 0, 2)),
        ("talk~2", ("talk", 5, 7)),
    ]


def test_vosk_results_printed_one_after_another(tmp_path):
    words = [{"word": "stir", "start": 1.5, "end": 2}, {"word": "it", "start": 2, "end": 3}]
    result = {"alternatives": [{"confidence": 9, "text": " stir it", "result": words}]}
    first, second = read(write(tmp_path / "talk.json", [json.dumps(result, indent=2)] * 2))
    assert (first.id, second.id, first.hypotheses) == ("talk", "talk~2", [("stir it", 9)])
    assert first.word_times == {"stir it": [1.5, 2]}


def test_kaldi_symbol_numbers_need_their_table(tmp_path):
    write(tmp_path / "text", ["u1-1 7 12"])
    write(tmp_path / "ac_cost", ["u1-1 3"])
    references = write(tmp_path / "ref", ["u1 <NOISE> red kite"])
    with pytest.raises(UserError, match="symbol numbers"):
        read(str(tmp_path), references)
    assert read(str(tmp_path), write(tmp_path / "digits", ["u1 7 12"]))[0].texts == ["7 12"]
    write(tmp_path / "words.txt", ["<eps> 0", "red 7", "kite 12"])
    assert read(str(tmp_path), references) == [
        nbest.Utterance("u1", [("red kite", -3)], "red kite")
    ]


SAID = {"u1": "the kite, it rises", "u2": "we stir a pot"}


def perfect_lists(folder):
    rows = [{"id": id, "hypotheses": [{"text": text, "score": 0}]} for id, text in SAID.items()]
    return write(folder / "lists.jsonl", map(json.dumps, rows))


@pytest.mark.parametrize(
    ("header", "line", "columns"),
    [
        ("utt_id text", "{id} {text}", None),
        ("ID\tSpeaker\tTranscript", "{id}\tann\t{text}", None),
        ("# made by a script", "{id}\t{text}", None),
        (";; for sclite", "{text} ({id})", None),
        ("```", "{id} {text}", None),
        ("text,id", '"{text}",{id}', None),
        ("take,said", '{id},"{text}"', "id=take,text=said"),
        ("", "{id} ann {text}", "reference=3"),
        ("", "{id}\tann\t{text}", "reference=3"),
        ("", '{{"id": "{id}", "text": "{text}", "pred_text": "no"}}', None),
    ],
)
def test_layouts_of_references(tmp_path, header, line, columns):
    lines = [header, *(line.format(id=id, text=text) for id, text in SAID.items())]
    found = read(perfect_lists(tmp_path), write(tmp_path / "ref", lines), columns=columns)
    assert {utterance.id: utterance.reference for utterance in found} == SAID


def test_a_short_utterance_is_not_a_header(tmp_path):
    references = write(tmp_path / "ref", ["u1 go on", "u2 file description"])
    found = read(perfect_lists(tmp_path), references)
    assert [utterance.reference for utterance in found] == ["go on", "file description"]


def test_the_clip_places_a_list_that_also_names_its_file(tmp_path):
    row = {"id": "u1", "clip": "cat", "path": "u1.wav", "hypotheses": []}
    assert read(write(tmp_path / "lists", [json.dumps(row)]))[0].place.recording == "cat"


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("take said", "{id} {text}", "no header with known names"),
        ("The references of the last big test", "{id} {text}", "title or a header"),
        ("", "{id} ann {text}", "column of speakers"),
        ("", "{id} {text} spk1", "end in a word such as 'spk1'"),
        ("", "{id} 7 12", "symbol numbers"),
        ("", "{id} A {text}", "column of speakers"),
        ("", "{id}\tspk1\t{text}", "--columns=reference=3"),
        ("", "x{id} {text}", "none of the utterance ids"),
    ],
)
def test_doubtful_references(tmp_path, header, line, message):
    lines = [header, *(line.format(id=id, text=text) for id, text in SAID.items())]
    with pytest.raises(UserError, match=message):
        read(perfect_lists(tmp_path), write(tmp_path / "ref", lines))


@pytest.mark.parametrize(
    ("lines", "second"),
    [
        (["u1 film 1.5 3", "u2\tfilm\t3\t-1"], ("film", 3, None)),
        (["u1 film 1.5 3", "u2 clip"], ("clip", 0, None)),
        (
            ["Video,End (ms),Start (ms),ID", "film,3000,1500,u1", "film,4000,3000,u2"],
            ("film", 3, 4),
        ),
    ],
)
def test_segments(tmp_path, lines, second):
    found = read(perfect_lists(tmp_path), segments=[write(tmp_path / "segments", lines)])
    assert [utterance.span for utterance in found] == [("film", 1.5, 3), second]


def test_segments_and_columns_that_match_nothing_are_refused(tmp_path):
    lists = perfect_lists(tmp_path)
    with pytest.raises(UserError, match="places none of the utterances"):
        read(lists, segments=[write(tmp_path / "segments", ["x1 film 0 1"])])
    with pytest.raises(UserError, match="reference=gold names no column"):
        read(lists, columns="reference=gold")


def test_the_suffix_chooses_the_layout_of_the_output(tmp_path):
    lists = perfect_lists(tmp_path)
    with pytest.raises(UserError, match="no end time"):
        utterances.check_output(str(tmp_path / "talk.srt"), read(lists))
    found = read(lists, segments=[write(tmp_path / "segments", ["u1 talk 4 5", "u2 talk 1 2"])])
    texts = ["=1+1 is two", 'a "pot", ok']
    utterances.write(str(tmp_path / "talk.srt"), found, texts)
    assert (tmp_path / "talk.srt").read_text().startswith("1\n00:00:01,000 --> 00:00:02,000\na ")
    for name in ("out.txt", "out.csv", "out.json", "out.jsonl"):
        utterances.write(str(tmp_path / name), found, texts)
        assert [u.reference for u in read(lists, str(tmp_path / name))] == texts
    assert '" =1+1' in (tmp_path / "out.csv").read_text()
    with pytest.raises(UserError, match="already exists"):
        utterances.write(str(tmp_path / "out.txt"), found, texts)
