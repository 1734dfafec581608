import csv
import io

import hypothesis
import pytest
from hypothesis import strategies as st

from grounded_lm.errors import UserError
from grounded_lm.formats import times
from tests.formats.reading import read_rows, write_rows

SPELLINGS = {
    "plain.csv": 'video,start,end,text,split\na.mp4,1.5,75,"Café, please",validation\n',
    "de.csv": "sep=;\r\nVideo;Start;End;Text;Split\r\na.mp4;1,5;75;Café, please;Val\r\n;;;;\r\n",
    "titled.csv": "Captions\n\nFile name, Start time (s), End time (s), Caption, Set, Notes\n"
    'a.mp4, 0:01.5, 1:15, "Café, please", dev, check\n',
    "tabs.txt": "\ufeffvideo\tstart\tduration\ttext\tsplit\na.mp4\t1.5\t73.5\tCafé, please\tvalid",
    "list.json": '[{"video": "a.mp4", "start": 1.5, "end": "00:01:15,000",\n'
    '"texts": ["Café,\\nplease"], "split": "validation"}]',
    "lines.jsonl": '\n{"video": "a.mp4", "start": 1.5, "end": 75, "text": "Café, please", '
    '"split": "val"}\n',
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_one_row_in_many_spellings(tmp_path, name):
    (tmp_path / "a.mp4").touch()
    (tmp_path / name).write_bytes(SPELLINGS[name].encode())
    [row] = read_rows(tmp_path / name)
    assert (row.media, row.start, row.end) == (str(tmp_path / "a.mp4"), 1.5, 75)
    assert (row.texts, row.split, row.source_id) == (["Café, please"], "validation", "a")


def test_another_encoding_is_named_and_not_guessed(tmp_path):
    (path := tmp_path / "m.csv").write_bytes("text\ncafé\n".encode("cp1252"))
    with pytest.raises(UserError, match="line 2"):
        read_rows(path)
    assert read_rows(path, encoding="windows-1252")[0].texts == ["café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,text\na.mp4,one, two\n", "line 2: 3 cells, but the header has 2"),
        ('video,text\na.mp4,"one\nb.mp4,two\n', "line 2: unexpected end of data"),
        ("video,start,text\n\na.mp4,soon,one\n", "line 3: 'soon' is not a time"),
        ("video,start,end,text\na.mp4,n/a,9,one\n", "line 2: 'n/a' is not a time"),
        ("video,start,text\na.mp4,-1,one\n", "line 2: '-1' is not a time"),
        ('video,start,text\na.mp4,"1,234",one\n', "line 2: the comma in the time"),
        ("video,start,end,text\na.mp4,5,2,one\n", "line 2: the end .* is before the start"),
        ("text,split\none,holdout\n", "line 2: the split 'holdout'"),
        ("id,video,text\nx,a.mp4,one\nx,b.mp4,two\n", "line 3: the id 'x' has another .* line 2"),
        ("a.mp4,one\n", "has no header"),
        ("text\n" + "word " * 3000, "line 2: a text of 14,999 bytes is over the limit"),
        ('{"text": "one"}\n{"text": "two"\n', "line 2: not valid JSON"),
        ('{"text": {"en": "one"}}\n', "line 1: the text must be a string"),
        ('{"text": "one two", "word_times": [0]}\n', "line 1: word_times must list"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, content, message):
    for name in ("a.mp4", "b.mp4", "a.npy"):
        (tmp_path / name).touch()
    (tmp_path / "m.csv").write_text(content)
    with pytest.raises(UserError, match=f"m.csv.*{message}"):
        read_rows(tmp_path / "m.csv")


def test_captions_of_one_image_are_one_row_of_text(tmp_path):
    (path := tmp_path / "m.csv").write_text("image,caption\na.jpg,one\nb.jpg,two\na.jpg,three\n")
    found = [(row.id, row.texts, row.media) for row in read_rows(path)]
    assert found == [("a.jpg", ["one", "three"], ""), ("b.jpg", ["two"], "")]


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    (path := tmp_path / "m.tsv").write_text('id\ttext\na\t"Stop" he said\n')
    assert read_rows(path)[0].texts == ['"Stop" he said']


def test_plain_text_skips_lines_without_words(tmp_path):
    (path := tmp_path / "t.txt").write_text("One, two.\n\n = = \ntext, video\n")
    assert [row.texts for row in read_rows(path)] == [["One, two."], ["text, video"]]


def test_videos_are_found_by_path_or_by_name(tmp_path):
    for name in ("x/one.MP4", "x/two.mkv", "y/two.mkv", "y/three.webm", "cafe\u0301.mov"):
        (tmp_path / "clips" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clips" / name).touch()
    names = ["one", "two", "y\\two.mkv", "v_three", "four", "café"]
    path = write_rows(tmp_path / "m.jsonl", [{"id": n, "video": n, "text": "a"} for n in names])
    found = {r.id: r.media or r.problem for r in read_rows(path, videos=tmp_path / "clips")}
    assert found["one"].endswith("x/one.MP4")
    assert found["y\\two.mkv"].endswith("y/two.mkv")
    assert found["v_three"].endswith("y/three.webm")
    assert found["café"].endswith(".mov")
    assert "could be" in found["two"]
    assert "no video named four" in found["four"]


@hypothesis.settings(derandomize=True, deadline=None, max_examples=40)
@hypothesis.given(
    st.lists(st.text('ab ,;"\t\né', max_size=12), min_size=1, max_size=4), st.sampled_from(",;\t")
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    # Lines that each hold a tab are rows between two stray quotes.
    hypothesis.assume(separator != "\t" or not any({"\t", "\n"} <= set(text) for text in texts))
    texts = [f"x{text}" for text in texts]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    (path := tmp_path_factory.mktemp("table") / "m.csv").write_bytes(stream.getvalue().encode())
    assert [row.texts for row in read_rows(path)] == [[" ".join(text.split())] for text in texts]


@pytest.mark.parametrize(
    "time", [3675.5, "3675,5", "61:15.5", "01.01.15.500", "1h1m15.5s", "PT1H1M15.5S", "3675500ms"]
)
def test_spellings_of_a_time(time):
    assert times.seconds(time, "here") == 3675.5
