"""Labelled files with different columns, read as one."""

import json

import pandas
import pytest

from cue_jax import InputError, ReadOptions
from cue_jax.data.slices import slices_of
from cue_jax.data.unfit_rows import without_sampled_answers
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.prediction.sources import read_examples
from tests.support import rows, write_csv, write_jsonl


def write_sample(path, texts_and_labels, **layout):
    layout = json.dumps({"texts": ["note"], "labels": ["label"], **layout})
    cells = [(text, "stale", "chat", label, row, layout) for row, (text, label) in enumerate(texts_and_labels)]
    return write_csv(path, cells, ("note", "kind", "channel", "label", "cue_row", "cue_layout"))


def read(data, link=SOFTMAX, classes=None, **options):
    return read_examples(data, None, ReadOptions(**options), link, classes)


def test_each_file_is_read_by_its_own_columns(tmp_path):
    write_csv(tmp_path / "a.csv", [("Slow", "bad", "mail"), ("x", "y", "z", "!")], ("words", "kind", "channel"))
    write_jsonl(tmp_path / "b.jsonl", [{"id": 1, "sentence": "Fine", "sentiment": "good"}])
    write_sample(tmp_path / "c.csv", [("'=Nice", "good"), ("Hard one", ""), ("Awful", "bad"), ("Not reached", "")])
    write_sample(tmp_path / "d.csv", [("Not begun", "")])

    examples = read(str(tmp_path / "*"), text_column="words", label_column="kind")
    assert rows(examples) == [("Slow", "bad"), ("Fine", "good"), ("=Nice", "good"), ("Awful", "bad")]
    skipped = {reason: len(lines) for reason, lines in examples.skipped.items()}
    assert skipped == {"wrong number of cells": 1, "no label, above rows that have one": 1, "no label": 2}
    (channels,) = slices_of(examples, "channel")
    assert [channels.names[number] for number in channels.of_rows] == ["mail", "(missing)", "chat", "chat"]


def test_a_pattern_reaches_into_folders(tmp_path):
    for week, label in (("week1", "good"), ("week2", "bad")):
        (tmp_path / week).mkdir()
        write_sample(tmp_path / week / "to_label.csv", [(week, label)])
    assert rows(read(str(tmp_path / "*/to_label.csv"))) == [("week1", "good"), ("week2", "bad")]


def test_data_frames_and_paths_join_as_a_list(tmp_path):
    sample = write_sample(tmp_path / "c.csv", [("Nice", "good"), ("Later", "")])
    first = pandas.DataFrame({"body": ["Slow"], "category": ["bad"]})
    for second in (sample, pandas.read_csv(sample)):
        assert rows(read([first, second])) == [("Slow", "bad"), ("Nice", "good")]


@pytest.mark.parametrize("classes", [None, ("a", "b")])
def test_a_blank_means_no_label_applies_only_where_it_does_alone(tmp_path, classes):
    write_csv(tmp_path / "a.csv", [("One", "a|b"), ("Two", "")], ("text", "tags"))
    write_csv(tmp_path / "b.csv", [("Three", 0, 1), ("Four", 1, 0)], ("text", "a", "b"))
    write_sample(tmp_path / "c.csv", [("Five", "a;b"), ("Six", "[]"), ("Not reached", "")])
    examples = read(str(tmp_path / "*.csv"), SIGMOID, classes)
    assert examples.labels.astype(int).tolist() == [[1, 1], [0, 0], [0, 1], [1, 0], [1, 1], [0, 0]]


def test_the_groups_that_a_sample_records_are_kept(tmp_path):
    write_csv(tmp_path / "a.csv", [("Slow", "bad")])
    write_sample(tmp_path / "b.csv", [("Nice", "good"), ("Awful", "bad")], group="channel")
    assert read(str(tmp_path / "*.csv")).groups.tolist() == [0, 1, 1]


def test_an_earlier_releases_sample_of_answers_is_still_known(tmp_path):
    write_csv(tmp_path / "a.csv", [("Slow", "bad"), ("Fine", "good")])
    write_csv(tmp_path / "b.csv", [("Nice", "good", 7)], ("text", "label", "cue_row"))
    assert rows(without_sampled_answers(read(str(tmp_path / "*.csv")))) == [("Slow", "bad"), ("Fine", "good")]


def test_files_that_cannot_be_one_are_refused(tmp_path):
    write_csv(tmp_path / "a.csv", [("Slow", "bad"), ("Fine", "good")])
    write_sample(tmp_path / "b.csv", [("Nice", "good")], label_map={"bad": "good", "good": "bad"})
    with pytest.raises(InputError, match="have been through a map"):
        read(str(tmp_path / "*.csv"), label_map="bad=good,good=bad")
    with pytest.raises(InputError, match="no column 'txt'"):
        read(str(tmp_path / "*.csv"), text_column="txt")
    with pytest.raises(InputError, match=r"a\.csv, line 3: the label 'good'"):
        read(str(tmp_path / "*.csv"), classes=("bad", "fine", "other"), label_map="x=other")
    write_csv(tmp_path / "c.csv", [("A", "B", "good")], ("premise", "hypothesis", "label"))
    with pytest.raises(InputError, match=r"c\.csv has 2 text"):
        read(str(tmp_path / "*.csv"))
