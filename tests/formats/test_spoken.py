import hypothesis
import pytest
from hypothesis import strategies as st

from grounded_lm.formats import cues, spoken


def clean(*texts):
    return [cue.text for cue in cues.clean([cues.RawCue(0, 1, text) for text in texts])]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["(glass shatters)", "PILOT: (over radio) Turn left."], ["Turn left."]),
        (["- MAN 2: Who?\n- [dog barks] Me.", ">> Yes. >> DR. LEE: No."], ["Who? Me.", "Yes. No."]),
        (
            ["Ann Lee: hello", "Bo: hi", "Ann Lee: one rule: stir"],
            ["hello", "hi", "one rule: stir"],
        ),
        (["ann (she/her): hello", "ann (she/her): bye"], ["hello", "bye"]),
        (
            ["[SPEAKER_00]: hello", "Speaker 2: hi", "so", "on", "it"],
            ["hello", "hi", "so", "on", "it"],
        ),
        (["it fell (laughs) over *sighs*", "♪ la la ♪", "（拍手）"], ["it fell over", "la la"]),
        (["Fine. MARY: Good.", "MARY:Go", "DR. O’HARA: No"], ["Fine. Good.", "Go", "No"]),
        (["Lee, Ann: hi", "Bo de Vries: so", "Lee, Ann: 2 eggs"], ["hi", "so", "2 eggs"]),
        (
            ["Ann: hi", "Bo: so", "Ann: yes", "Meet my friend Cy: a cook", "Thanks. Bo: sure"],
            ["hi", "so", "yes", "Meet my friend Cy: a cook", "Thanks. sure"],
        ),
        (["(HE LAUGHS)", "(they cheer) go", "(NO AUDIBLE DIALOGUE)"], ["go"]),
        (["I said (TYRES SCREECH) stop", "(phone rings) get it"], ["I said stop", "get it"]),
        (["[00:01:02] 🎵 hello", "\x1b[32mgreen\x1b[0m"], ["hello", "green"]),
        (["Ann Lee: hi", "a", "b", "c", "Bo Ray: so"], ["hi", "a", "b", "c", "so"]),
        (["# la la #", "*Tür knallt*", "* Lachen *", "hi[br]there"], ["la la", "hi there"]),
        (["小王：你好", "小李：再见", "小王：好", "小李：走"], ["你好", "再见", "好", "走"]),
    ],
)
def test_what_is_not_spoken_goes(texts, expected):
    assert clean(*texts) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["Remember: stir it", "Step One: chop", "Step Two: fry", "Remember: taste", "NOTE: hot"],
        ["we meet at 10:30", "the ratio is 2: 1", "he said: go", "Paris: a city"],
        ["add salt (a pinch) and stir", "the agency (NASA) agreed", "(or maybe not)"],
        ["take a[i] from [0, 1]", "f(x) is -5", "if a < b and c > d", "it is *really* good"],
        ["Flour: 200 grams", "Sugar: 50 grams", "FYI: it is hot"],
        ["fry them (onion rings) in oil", "and then (he was late) we left"],
        ["Here it is.", "USB: a kind of plug.", "Press #", "*Never*"],
        ["ONE MORE THING: SALT", "ALL IN CAPITALS"],
    ],
)
def test_colons_and_brackets_in_speech_survive(texts):
    assert clean(*texts) == texts


@pytest.mark.parametrize(
    "text",
    [
        "<s> the <unk> red [noise] kite </s>",
        "!SIL the(2) ++COUGH++ red %HESITATION kite",
        "<|0.00|> the red kite<|2.00|>",
        "▁the ▁r ed ▁ki te",
        "the r@@ ed ki@@ te",
        "the red ki ##te",
        "the</w> r ed</w> ki te</w>",
        "the red ki+ +te",
        "the|red|kite|",
        "the ⁇ red (%hesitation) kite",
        "t h e | r e d | k i t e",
        "t h e <space> r e d <space> k i t e",
    ],
)
def test_hypotheses_become_words(text):
    assert spoken.clean_hypothesis(text) == "the red kite"


@hypothesis.settings(derandomize=True, deadline=None, max_examples=200)
@hypothesis.given(st.lists(st.sampled_from([*"aB猫 \n:()[]<>-&♪", "<@1.5>", "<i>"])).map("".join))
def test_any_cue_has_one_time_for_each_timed_word(text):
    for cue in cues.clean([cues.RawCue(0, 2, text)], all_timed=True):
        assert cue.text == " ".join(cue.text.split())
        assert len(cue.word_times) == len(cue.word_offsets or cue.text.split())
        assert len(cue.times_at_spaces()) == len(cue.text.split())
