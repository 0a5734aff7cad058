"""The exports of Label Studio, doccano, Prodigy and fastText."""

import io
import json
import zipfile

import pytest

import cue_jax
from tests.support import rows

EXPECTED = [("cold room", "NEGATIVE"), ("snug room", "POSITIVE")]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def annotation(*choices, **marks):
    return {"result": [{"from_name": "mood", "type": "choices", "value": {"choices": choices}}], **marks}


def task(text, *annotations):
    return {"id": 1, "data": {"text": text, "label": "POSITIVE"}, "annotations": annotations, "predictions": []}


def test_label_studio(read, texts):
    tasks = [
        task("cold room", annotation("Negative"), annotation("Negative"), annotation("Positive", was_cancelled=True)),
        task("snug room", annotation("Negative"), annotation("Positive", ground_truth=True)),
        task("a room", annotation("Negative"), annotation("Positive")),
        task("no room"),
        task("two rooms", annotation("Negative", "Positive")),
    ]
    examples = read(jsonl(*tasks), "tasks.jsonl")
    assert rows(examples) == EXPECTED
    assert examples.skipped == {"annotators undecided": [3], "no label": [4], "several labels": [5]}
    assert rows(read(json.dumps(tasks), "tasks.json", text_column="data.text", label_column="mood")) == EXPECTED
    assert texts(json.dumps(tasks[0]), "one.json") == ["cold room"]
    assert texts(json.dumps([{"data": {"text": "not labelled yet"}}]), "new.json", text_column="data.text") == [
        "not labelled yet"
    ]


@pytest.mark.parametrize(
    "content",
    [
        jsonl(
            *({"id": 1, "text": text, "label": [label], "Comments": []} for text, label in EXPECTED),
            {"id": 3, "text": "both", "label": ["NEGATIVE", "POSITIVE"]},
        ),
        "id,data,label\n1,cold room,NEGATIVE\n2,snug room,POSITIVE\n3,both,NEGATIVE#POSITIVE\n",
        'id,text,sentiment\n1,cold room,NEGATIVE\n2,snug room,POSITIVE\n3,both,"{""choices"": [""A"", ""B""]}"\n',
        "__label__NEGATIVE cold room\nsnug room __label__POSITIVE\n__label__NEGATIVE __label__POSITIVE both\n",
        "__label__NEGATIVE , cold room\n__label__POSITIVE\tsnug room\n__label__NEGATIVE __label__POSITIVE both\n",
    ],
    ids=["doccano", "doccano csv", "label studio csv", "fasttext", "fasttext with commas"],
)
@pytest.mark.parametrize("classes", [("NEGATIVE", "POSITIVE"), None])
def test_flat_exports_skip_rows_with_several_labels(read, content, classes):
    examples = read(content, "export.txt", classes)
    assert (rows(examples), list(examples.skipped)) == (EXPECTED, ["several labels"])


def test_fasttext_labels_are_never_classified(texts):
    assert texts("__label__a cold, damp room\n__label__b snug room\n", "train.txt") == ["cold, damp room", "snug room"]


def test_a_zipped_export_is_told_from_a_workbook(read):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("all.jsonl", "")
    with pytest.raises(cue_jax.InputError, match=r"Unpack it, and pass one of all\.jsonl"):
        read(content.getvalue(), "export.zip")


def test_prodigys_binary_task(read):
    answers = {"cold room": "reject", "snug room": "accept", "a room": "ignore"}
    content = jsonl(*({"text": text, "label": "POSITIVE", "answer": answer} for text, answer in answers.items()))
    assert rows(read(content, "db.jsonl")) == rows(read(content, "db.jsonl", label_column="label")) == EXPECTED
    assert rows(read(None, "db.jsonl", None)) == [("cold room", "not POSITIVE"), ("snug room", "POSITIVE")]
    assert read(None, "db.jsonl", ("LABEL_0", "LABEL_1"), label_map="POSITIVE=1").labels.tolist() == [0, 1]
    with pytest.raises(cue_jax.InputError, match="a rejected row has no known label"):
        read(None, "db.jsonl", ("NEGATIVE", "NEUTRAL", "POSITIVE"))


def test_prodigys_choice_task_is_no_multiple_choice_question(read, texts):
    options = [{"id": label, "text": label.lower()} for _, label in EXPECTED]
    content = jsonl(
        *({"text": text, "options": options, "accept": [label], "answer": "accept"} for text, label in EXPECTED)
    )
    assert rows(read(content, "db.jsonl")) == EXPECTED
    assert texts(None, "db.jsonl") == ["cold room", "snug room"]


def test_a_flat_label_studio_export_gives_its_ratings_and_asks_between_two_labels(read):
    flat = {"text": "Fine", "annotator": 1, "annotation_id": 7}
    rated = json.dumps([flat | {"rating": [{"rating": own}]} for own in (2, 1)])
    assert read(rated, "min.json", label_map="1=NEGATIVE,2=POSITIVE").labels.tolist() == [1, 0]
    with pytest.raises(cue_jax.InputError, match=r"could be 'label'.*'sentiment'"):
        read(json.dumps([flat | {"label": "NEGATIVE", "sentiment": "POSITIVE"}]), "min.json")
