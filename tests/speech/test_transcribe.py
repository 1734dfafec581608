"""The whole command, with openai/whisper-tiny."""

import importlib.util
import json
import shutil

import pysubs2
import pytest

import grounded_lm
from grounded_lm.decoding.rescoring import Weights
from grounded_lm.errors import UserError
from grounded_lm.formats import subtitle_output, utterances
from grounded_lm.speech import checkpoints, plan, transcription
from grounded_lm.speech.recogniser import Recogniser
from tests.export import command
from tests.models.smolvlm import tiny_weights
from tests.speech import talks

TINY = "openai/whisper-tiny"
SAID = {2.0: "The cat is playing on the couch.", 26.5: "The woman is walking in the garden."}


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """The second sentence comes after a long silence, across the first 28 seconds' end."""
    folder = tmp_path_factory.mktemp("talk")
    truth = [(start, start + 2, text) for start, text in SAID.items()]
    (folder / "talk.srt").write_text("\n".join(subtitle_output.lines(truth, "srt")))
    talks.write(folder / "talk.mp4", SAID, seconds=32)
    return folder


def test_a_folder_becomes_subtitles_lists_and_error_rates(talk, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    shutil.copy(talk / "talk.mp4", tmp_path / "in/sub")
    talks.ffmpeg("-i", talk / "talk.mp4", "-an", "-c", "copy", tmp_path / "in/mute.mp4")
    talks.ffmpeg("-f", "lavfi", "-i", "anoisesrc=duration=8:seed=1", tmp_path / "in/noise.mp4")
    flags = {"model": "none", "recogniser": TINY, "out": tmp_path / "out", "json": True}
    lists = tmp_path / "lists.jsonl"
    done = command.run("transcribe", tmp_path / "in", references=talk, nbest_out=lists, **flags)
    assert done.returncode == 1 and "mute.mp4 has no sound" in done.stderr, done.stderr

    *cues, result = map(json.loads, done.stdout.splitlines())
    assert [cue["text"] for cue in cues] == [cue["first_pass"] for cue in cues] == [*SAID.values()]
    assert [cue["start"] for cue in cues] == pytest.approx([*SAID], abs=0.5)
    assert all(1.5 < cue["end"] - cue["start"] < 3.5 for cue in cues)
    assert result["wer"]["first_pass"] == 0 and result["reference_words"] == 14
    written = pysubs2.load(tmp_path / "out/sub/talk.srt")
    assert [(cue.start / 1000, cue.text) for cue in written] == [
        (cue["start"], cue["text"]) for cue in cues
    ]
    assert (tmp_path / "out/noise.srt").read_text() == ""
    read, _ = utterances.read(str(lists))
    assert [each.texts[0] for each in read] == [*SAID.values()]
    assert any(len(each.texts) > 1 for each in read)
    assert read[1].word_times[read[1].texts[0]][0] == cues[1]["start"]


def test_a_finished_file_is_skipped_and_never_overwritten(talk, tmp_path):
    before = (talk / "talk.srt").read_bytes()
    assert plan.make(talk).tasks == []
    assert [task.target for task in plan.make(talk, references=talk).tasks] == [None]
    assert (talk / "talk.srt").read_bytes() == before

    work = plan.make(talk, out=tmp_path)
    (tmp_path / "talk.srt").write_text("written meanwhile")
    with pytest.raises(UserError, match="already exists"):
        transcription.run(work, Heard(talks.segment("A cat runs.")))
    assert (tmp_path / "talk.srt").read_text() == "written meanwhile"


class Heard:
    """A recogniser that has heard these segments."""

    language = None

    def __init__(self, *segments):
        self.segments = list(segments)

    def recognise(self, path, with_alternatives):
        return self.segments


def test_the_python_function_tunes_and_rescores_with_a_model_that_sees_the_video(talk, tmp_path):
    (tmp_path / "model").mkdir()
    model = tiny_weights.write(tmp_path / "model")
    options = {"recogniser": "tiny", "tune_on": talk, "references": talk}
    done = grounded_lm.transcribe(talk / "talk.mp4", model, out=tmp_path / "a.json", **options)
    # Nothing beats a first pass without errors, so tuning gives the model no say.
    assert done.result["lm_weight"] == 0 and done.result["tuned_for"] == "wer"
    assert done.result["without_video"] == 0 and done.result["video_gain"]["against"] == "blinded"
    written = json.loads((tmp_path / "a.json").read_text())["segments"]
    assert [cue["text"] for cue in written] == [*SAID.values()]


def test_a_model_changes_only_a_language_that_it_knows(runs, talk, tmp_path):
    model = grounded_lm.load(runs("lm_text").path)

    def worst_first(texts, **options):
        ranked = sorted(model.score(texts), key=lambda score: score.log_prob)
        return talks.segment(*(score.text for score in ranked), **options)

    known = worst_first(["The cat is on a couch.", "The dog is on a couch."], language="sco")
    foreign = worst_first(["On a cat.", "On a dog."], language="fr", start=5)
    work = plan.make(talk, out=tmp_path, subtitle_format="vtt")
    spelled = worst_first(["Der Hund spielt a cat.", "Der Hund spielt a dog."], language="de")
    heard = Heard(*[known] * 5, foreign, *[spelled] * 5)
    [done] = transcription.run(work, heard, [model], Weights((1e3,))).transcripts
    expected = [known.hypotheses[1].text] * 5 + [foreign.hypotheses[0].text]
    expected += [spelled.hypotheses[0].text] * 5
    assert [cue.text for cue in pysubs2.load(tmp_path / "talk.vtt")] == expected
    assert done.cues[0].first_pass == known.hypotheses[0].text


def test_mistakes_are_found_before_any_work(talk, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="no subtitles named like the videos"):
        plan.make(talk, references=tmp_path)
    with pytest.raises(UserError, match="holds no videos"):
        plan.make(tmp_path)
    with pytest.raises(UserError, match="need a --model"):
        transcription.run(plan.make(talk), Heard(), weights=Weights((1.0,)))
    with pytest.raises(UserError, match="does not know --language=english"):
        Recogniser(TINY, "english")
    with pytest.raises(UserError, match="one of the sizes"):
        Recogniser("smal")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"grounded-lm\[speech\]"):
        plan.make(talk)


def test_a_full_disk_leaves_no_half_converted_recogniser(tmp_path, monkeypatch):
    def convert(source, target):
        (tmp_path / target / "model.bin").write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkpoints.conversion, "convert", convert)
    with pytest.raises(UserError, match="No space left"):
        checkpoints.locate("tiny")
    assert not list(tmp_path.rglob("model.bin"))
