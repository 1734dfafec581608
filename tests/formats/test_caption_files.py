import json

import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats import caption_files

ITEMS = [{"id": 9, "image_id": 1, "caption": "a cat, asleep"}, {"image_id": 2, "caption": "a dog"}]


@pytest.mark.parametrize(
    "content",
    [
        "1\ta cat, asleep\r\n\r\n2\ta dog\t\n",
        '1,"a cat, asleep"\n2,a dog\n',
        "My captions\n\nCaption;Notes;Video ID\na cat, asleep;x;1\n;;\na dog;;2\n",
        json.dumps(ITEMS),
        json.dumps({"images": [], "annotations": ITEMS}),
        json.dumps({"1": ["a cat, asleep"], "2": "a dog"}, indent=2),
        '{"video": "x/1.mp4", "caption": "a cat, asleep"}\n{"video": "2.avi", "caption": "a dog"}',
    ],
)
def test_file_layouts(tmp_path, content):
    (tmp_path / "f").write_text(content)
    predictions, references = caption_files.read(str(tmp_path / "f"), str(tmp_path / "f"))
    assert predictions == {"1": "a cat, asleep", "2": "a dog"}
    assert references == {"1": ["a cat, asleep"], "2": ["a dog"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\ta\n1\tb\n", "line 2: a second prediction"),
        ("1\ta\n2 b\n", "line 2: expected 2 cells"),
        ("1,a cat, asleep\n", "line 1: expected 2 cells"),
        ("a cat\tv1\n", "captions first"),
        ('[{"image_id": 1}]', "entry 1: no column"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "f").write_text(content)
    with pytest.raises(UserError, match=message):
        caption_files.read(str(tmp_path / "f"), str(tmp_path / "f"))


def read(folder, predictions, references, columns=None):
    (folder / "p").write_text(predictions)
    (folder / "r").write_text(references)
    return caption_files.read(str(folder / "p"), str(folder / "r"), columns)


@pytest.mark.parametrize("names", ["caption,prediction", "reference,caption", "ref,hyp"])
def test_one_table_with_both_columns(tmp_path, names):
    table = f"id,{names}\nv1,a cat,a dog\n"
    assert read(tmp_path, table, table) == ({"v1": "a dog"}, {"v1": ["a cat"]})


def test_references_are_never_scored_against_themselves(tmp_path):
    table = "id,caption,ours\nv1,a cat,a dog\n"
    with pytest.raises(UserError, match="--columns=prediction=ours"):
        read(tmp_path, table, table)
    assert read(tmp_path, table, table, "prediction=ours")[0] == {"v1": "a dog"}


@pytest.mark.parametrize(
    "references",
    [
        'id,caption\nv1,"[\'a cat\', ""it\'s asleep""]"\n',
        "id\tcaptions\nv1\t['a cat' \"it's asleep\"]\n",
        'id\treferences\nv1\t["a cat", "it\'s asleep"]\n',
        "id\tcaptions\nv1\t('a cat', \"it's asleep\")\n",
        'id\tcaptions\nv1\t{"a cat","it\'s asleep"}\n',
        "video,caption 1,caption 2,caption 3\nv1.mp4,a cat,it's asleep,\n",
        '{"id": "7", "video": "clips/v1.mp4", "start": 0, "texts": ["a cat", "it\'s asleep"]}',
        '{"v1": [{"caption": "a cat"}, {"caption": "it\'s asleep"}]}',
    ],
)
def test_several_references_in_a_row(tmp_path, references):
    assert read(tmp_path, "v1\ta dog\n", references)[1] == {"v1": ["a cat", "it's asleep"]}


@pytest.mark.parametrize(
    "references",
    [
        "v1\ta cat | a pet\nv2\ta dog | a pup\nv3\ta hen\n",
        "v1\ta cat <sep> a pet\n",
        "v1\t[a cat, a pet]\nv2\t[a dog]\n",
    ],
)
def test_references_joined_by_a_mark_are_refused(tmp_path, references):
    with pytest.raises(UserError, match="each may be several"):
        read(tmp_path, "v1\ta\nv2\tb\n", references)


def test_coco_s_caption_numbers_are_not_its_clips(tmp_path):
    items = [{"id": 1, "image_id": 2, "caption": "a dog"}, {"id": 2, "image_id": 1, "caption": "a"}]
    assert read(tmp_path, "1\tx\n2\ty\n", json.dumps(items))[1] == {"1": ["a"], "2": ["a dog"]}


@pytest.mark.parametrize("others", [["a dog", "a pup"], "一只狗"])
def test_an_unread_column_of_lists_or_of_chinese_is_noticed(tmp_path, others):
    table = json.dumps([{"id": "v1", "caption": "a cat", "labels": others}])
    with pytest.raises(UserError, match="scored against itself"):
        read(tmp_path, table, table)


def test_folders_and_times_keep_clips_apart(tmp_path):
    manifest = "video,start,end,text\nsoup/a.mp4,0,2,one\nsoup/a.mp4,2,4,two\nbread/a.mp4,,,three\n"
    clips = [("soup", 0, 2, "one"), ("soup", 2, 4, "two"), ("bread", 0, 9.5, "three")]
    rows = [
        {"video": f"/all/{f}/a.mp4", "start": s, "end": e, "caption": t} for f, s, e, t in clips
    ]
    predictions, references = read(tmp_path, "\n".join(map(json.dumps, rows)), manifest)
    assert len(predictions) == 3
    assert references == {id: [text] for id, text in predictions.items()}
