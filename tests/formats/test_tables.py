import csv
import json
import subprocess
import sys

import hypothesis
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import strategies as st

from grounded_lm.errors import UserError
from grounded_lm.formats import manifest, sentences
from grounded_lm.formats.rows import Source
from tests.formats.reading import read_rows, write_rows


def write_table(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        write_rows(path, rows)
    elif path.suffix == ".json":
        by_column = {name: [row[name] for row in rows] for name in rows[0]}
        content = {"list": rows, "wrapped": {"version": 1, "data": rows}, "columns": by_column}
        path.write_text(json.dumps(content[path.stem], indent=1))
    else:
        with path.open("w", newline="", encoding="utf-8") as stream:
            separator = {"comma": ",", "semicolon": ";", "tab": "\t"}[path.stem]
            writer = csv.DictWriter(stream, list(rows[0]), delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)


ROWS = st.fixed_dictionaries(
    {
        "video": st.text("aé猫 ,;'1", max_size=5).map(lambda name: f"v{name}.mp4"),
        "start": st.none() | st.integers(0, 400).map(lambda n: n / 8),
        "end": st.none() | st.integers(50, 99),
        "text": st.text("aé猫😀 ,;|\"'\n\\[]{#", max_size=12).map(lambda text: f'"{text}x'),
        "split": st.sampled_from(["", "train", "test"]),
    }
)


@hypothesis.settings(
    derandomize=True, deadline=None, max_examples=40, phases=[hypothesis.Phase.generate]
)
@hypothesis.given(st.lists(ROWS, min_size=1, max_size=4), st.permutations(range(5)))
def test_a_table_gives_the_same_rows_in_every_format(tmp_path_factory, rows, order):
    expected = [(r["video"], r["start"] or 0, r["end"], [r["text"]], r["split"]) for r in rows]
    rows = [dict(list(row.items())[index] for index in order) for row in rows]
    folder = tmp_path_factory.mktemp("table")
    names = "comma.csv semicolon.csv tab.tsv list.json wrapped.json columns.json a.jsonl a.parquet"
    for name in names.split():
        write_table(folder / name, rows)
        found = manifest.read(Source(str(folder / name)))
        assert [(r.media, r.start, r.end, r.texts, r.split) for r in found] == expected, name


def segments(folder, content, columns=None, name="m.csv"):
    (folder / name).write_text(content)
    (folder / "a.mp4").touch()
    found = read_rows(folder / name, columns=columns)
    return [(row.media[-5:], row.start, row.end, *row.texts) for row in found]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("video,start_ms,end_ms,text\na.mp4,1500,4000,hi\n", None),
        ("Video,Start (ms),Duration (s),Text\na.mp4,1500,2.5,hi\n", None),
        ("Description,my notes\nvideo,startTime,endTime,text,date\na,1.5,4,hi,2020-01-01\n", None),
        ("film,in,out,said\na.mp4,1500,4000,hi\n", "video=film,start=in:ms,end=out:ms,text=said"),
        ("video,in,out,text\na.mp4,00:00:01:05,40,hi\n", "start=in:10fps,end=out:10fps"),
        ("hi,4,1.5,a.mp4\n", "text=1,end=2,start=3,video=4"),
        ('{"video": "a", "at": [1.5, 4], "t": {"en": "hi"}}', "start=at.0,end=at.1,text=t.en"),
        ("video,start,end,text,caption\na.mp4,1.5,4,no,hi\n", "text=caption"),
    ],
)
def test_columns_and_units(tmp_path, content, columns):
    assert segments(tmp_path, content, columns) == [("a.mp4", 1.5, 4, "hi")]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("video,text,caption\na,b,c\n", None, "'text', 'caption' could hold the text"),
        ("video,start,start_ms,text\na,1,1,c\n", None, "could hold the start"),
        ("video,said\na,b\n", None, "'video', 'said'.*--columns=text=NAME"),
        ("video,from,to,text\na,1,2,c\n", None, "'from' .*'to' .*may give the times"),
        ("video,when,text\na,0:05-0:09,c\n", None, "'when' .*may give the times"),
        ("video,start,until,text\na,1,2,c\n", None, "'until' .*may give the times"),
        ("video,von,bis,text\na,1,2,c\na,2,5,d\n", None, "'von' .*'bis' .*may give the times"),
        ("video,start,length,text\na,1,2,c\n", None, "'length' .*may give the times"),
        ('{"video": "a", "at": {"start": 1}, "text": "c"}', None, "'at' .*may give the times"),
        ("video,start,clip_duration,text\na,1,2,c\n", None, "'clip_duration' .*may give the"),
        ("video;Start;Schluss;text\na;1;2;c\n", None, "'Schluss' .*may give the times"),
        ("video,alku,end,text\na,1,2,c\n", None, "'alku' .*may give the times"),
        ("video,inicio,fin,text\na,1,2,c\n", None, "'inicio' .*'fin' .*may give the times"),
        ("video,segment,text\na,1-2,c\n", None, "'segment' .*may give the times"),
        ('{"video": "a", "text": "c", "parts": [{"start": 1}]}', None, "'parts' .*may give the"),
        ("film,text\na.mp4,c\n", None, "--columns=video=film"),
        ("video,start_frame,text\na,1,c\n", "start=start_frame", "counts frames"),
        ("video,text\na,b\n", "start=begin", "start=begin names no column.*'video', 'text'"),
        ("video,text\na,b\n", "speaker=video", "no field 'speaker'"),
        ("video,text\na,b\n,c\n", None, "line 3: 'video' is blank.*video=video:fill"),
        ('video,text\nv1,"a\nv2,b\nv3,c"\n', None, "line 2: a quote runs over"),
        ("start,end,text\n0,300,c\n", None, "seconds or milliseconds"),
    ],
)
def test_doubt_stops_with_the_flag_that_settles_it(tmp_path, content, columns, message):
    with pytest.raises(UserError, match=message):
        segments(tmp_path, content, columns)


def test_a_markdown_fence_is_no_row(tmp_path):
    content = "```csv\nvideo,start,end,text\na.mp4,1,2,hi\n```\n"
    assert segments(tmp_path, content) == [("a.mp4", 1, 2, "hi")]


def test_a_row_of_units_does_not_hide_whisper_s_milliseconds(tmp_path):
    content = "start\tend\ttext\nms\tms\t\n500\t2500\thi\n"
    assert segments(tmp_path, content, name="a.tsv") == [("a.mp4", 0.5, 2.5, "hi")]


def test_a_quotation_in_brackets_is_no_list(tmp_path):
    assert segments(tmp_path, "video,text\na.mp4,('Hi')\n")[0][-1] == "('Hi')"


def test_charades_lines(tmp_path):
    found = segments(tmp_path, "a 0.0 6.9##a door opens.\na 7 9.5##she sits\n", name="sta.txt")
    assert found == [("a.mp4", 0, 6.9, "a door opens."), ("a.mp4", 7, 9.5, "she sits")]
    with pytest.raises(UserError, match="line 2: expected VIDEO START END##TEXT"):
        segments(tmp_path, "a 0 1##one\na two\n", name="sta.txt")


@pytest.mark.parametrize(
    "content",
    [
        "talk 1 ann 0.5 2.0 hello there\ntalk 1 bo 2.0 3.5 hi\n",
        "0:00\nhello there\n0:04\nhi\n",
        "[00:00:01] hello there\n[00:00:04] hi\n",
        "a.mp4 a cat sleeps\nb.mp4 a dog runs\n",
    ],
)
def test_times_and_files_are_not_read_as_plain_text(tmp_path, content):
    with pytest.raises(UserError, match=r"start with a time or a file.*--format=text"):
        segments(tmp_path, content, name="notes.txt")
    assert read_rows(tmp_path / "notes.txt", format="text")


def test_prose_may_end_in_brackets_and_start_with_a_time(tmp_path):
    lines = ["10:30 is when it opened (1st)", "11:00 is when it shut (2nd)"]
    found = segments(tmp_path, "\n".join(lines), name="notes.txt")
    assert [row[-1] for row in found] == lines


def test_time_like_columns_can_be_set_aside(tmp_path):
    content = "video,time,num_frames,text\na.mp4,14:30,90,hi\n"
    assert segments(tmp_path, content, "start=,end=") == [("a.mp4", 0, None, "hi")]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("aspect,fps,length,likes,views", "16:9,29.97,0:42,3,80"),
        ("timestamp,recorded,time", "2024-03-01 10:30:00,1/3/2024 10:30,1709289000"),
        ("lat,lon,time_spent", "12.5,77.6,4.5"),
        ("frames,segment,is_in_domain,duration_in_seconds", "250,2,1,9.5"),
    ],
)
def test_facts_about_a_video_are_not_its_times(tmp_path, names, cells):
    content = f"video,{names},text\na.mp4,{cells},hi\n"
    assert segments(tmp_path, content) == [("a.mp4", 0, None, "hi")]


def test_a_blank_start_with_a_duration_starts_at_zero(tmp_path):
    assert segments(tmp_path, "video,start,duration,text\na.mp4,,3,hi\n") == [("a.mp4", 0, 3, "hi")]


def test_merged_cells_keep_their_video(tmp_path):
    content = "video,start,end,text\na.mp4,0,1,one\n,1,2,two\n"
    assert segments(tmp_path, content) == [("a.mp4", 0, 1, "one"), ("a.mp4", 1, 2, "two")]
    content += ",,,too\n"
    assert segments(tmp_path, content, "video=video:fill")[1] == ("a.mp4", 1, 2, "two", "too")
    assert segments(tmp_path, content, "video=video:optional")[0] == ("", 0, None, "too")


def test_stray_quotes_do_not_merge_the_rows_of_a_tsv(tmp_path):
    content = 'id\ttext\na\t"Go on\nb\tand cut\nc\tto 12"\n'
    found = segments(tmp_path, content, name="m.tsv")
    assert [row[-1] for row in found] == ['"Go on', "and cut", 'to 12"']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.txt", "a cat, asleep \r\n\r\na dog\r\n"),
        ("s.csv", '"a cat, asleep"\na dog\n'),
        ("s.csv", 'n,Sentence\n1,"a cat, asleep"\n2,a dog\n'),
        ("s.tsv", "id\ttext\n1\ta cat, asleep\n2\ta dog\n"),
        ("s.trn", "a cat, asleep (ann_1)\na dog (ann_2)\n"),
        ("s.jsonl", '{"texts": ["a cat, asleep", "a dog"]}\n'),
        ("s.json", '["a cat, asleep", "a dog"]'),
        ("s.vtt", "WEBVTT\n\n0:01.0 --> 0:02.0\na cat, asleep\n\n0:02.0 --> 0:03.0\na dog\n"),
    ],
)
def test_sentences_to_score(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert [text for _, text in sentences.read(str(tmp_path / name))] == ["a cat, asleep", "a dog"]


def test_ids_are_not_scored_as_words(tmp_path):
    (tmp_path / "s.tsv").write_text("u1\ta cat\nu2\ta dog\n")
    with pytest.raises(UserError, match="--columns=text="):
        sentences.read(str(tmp_path / "s.tsv"))
    assert sentences.read(str(tmp_path / "s.tsv"), "text=2")[1][1] == "a dog"


@pytest.mark.parametrize("lines", [["a\tcat", "a\tdog"], ["start, end, text", "hello, you, dog"]])
def test_a_text_file_of_sentences_is_a_table_only_with_columns(tmp_path, lines):
    (path := tmp_path / "s.txt").write_text("\n".join(lines))
    assert [text for _, text in sentences.read(str(path))] == lines
    columns = "text=2" if "\t" in lines[0] else "text=text"
    assert sentences.read(str(path), columns)[-1][1] == "dog"


def test_formats_import_neither_tensorflow_nor_beam():
    code = (
        "import importlib, pkgutil, sys, grounded_lm.formats as formats\n"
        "for module in pkgutil.iter_modules(formats.__path__, 'grounded_lm.formats.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert not {'tensorflow', 'apache_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
