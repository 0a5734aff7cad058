"""`label_review.csv` and `to_label.csv` read back with the rows and labels that went into them."""

import csv
import dataclasses
import json

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st

from cue_jax import InputError, ReadOptions
from cue_jax.data.columns import find_columns
from cue_jax.data.entries import entries
from cue_jax.data.formats import memory
from cue_jax.data.label_matching import named_classes
from cue_jax.data.logit_examples import labelled_logits
from cue_jax.data.logits import read_logits
from cue_jax.data.multi_label import READERS
from cue_jax.data.reading import open_table
from cue_jax.data.unfit_rows import without_training_rows
from cue_jax.data.writing import write_rows
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.monitoring.sample import sample_of_texts
from cue_jax.report.label_review import write_review
from tests.support import FIXTURES, write_csv, write_jsonl

PIECES = ["=x", "'=x", "''", "-", "@", "+1", '"', ",", ";", "\n", "NA", "007", "é", "label", "[]", "__label__a"]
NAMES = ["bad", "Bad", "so so", "a, b", "a;b", "0", "1", "01", "+1", "-1", "-", "=x", "'@", "None", "true", "1,2"]
CLASSES = st.one_of(
    st.just(("billing", "login", "late delivery")),
    st.just(("LABEL_0", "LABEL_1", "LABEL_2")),
    st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True).map(tuple),
)
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)


@dataclasses.dataclass
class Case:
    """Rows in the user's own words for the classes. A label of None is a row that nobody has labelled."""

    folder: object
    texts: list
    labels: list
    words: list
    several: bool

    @property
    def rows(self):
        return list(zip(self.texts, self.labels, strict=True))

    def cell(self, label, separator=";"):
        return "N/A" if label is None else separator.join(label)

    def value(self, label):
        return "N/A" if label is None else label if self.several else label[0]


def as_csv(case):
    rows = [(f"={number}", text, case.cell(label)) for number, (text, label) in enumerate(case.rows)]
    rows += [("no text", "", case.words[0]), ("broken", "a text", "that spills", "over")]
    return write_csv(case.folder / "in.csv", rows, ("id", "text", "label")), {}


def beside_rivals(case):
    rows = [("other words", case.words[0], text, case.cell(label, " ")) for text, label in case.rows]
    path = write_csv(case.folder / "in.csv", rows, ("text", "label", "=body", "gold"))
    return path, {"text_column": "=body", "label_column": "gold", "label_separator": "space"}


def headerless_pairs(case):
    with (case.folder / "in.tsv").open("w", encoding="utf-8", newline="") as file:
        rows = [(case.cell(label), "a premise", text.replace("\n", " ")) for text, label in case.rows]
        csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(rows)
    return case.folder / "in.tsv", {"header": False, "text_column": "3", "pair_column": "2", "label_column": "1"}


def as_xlsx(case):
    workbook = openpyxl.Workbook()
    for row in [("Sentence", "Class"), *((f"a {text}", case.cell(label, ", ")) for text, label in case.rows)]:
        workbook.active.append(row)
    workbook.save(case.folder / "in.xlsx")
    return case.folder / "in.xlsx", {"sheet": "Sheet"}


def as_parquet(case):
    names = case.words[::-1]
    numbers = [[-1] if label is None else list(map(names.index, label)) for label in case.labels]
    rows = [(text, row) for text, row in zip(case.texts, numbers, strict=True) if not case.several or row != [-1]]
    table = pyarrow.table(
        {"text": [text for text, _ in rows], "label": [row if case.several else row[0] for _, row in rows]}
    )
    described = json.dumps({"info": {"features": {"label": {"names": names}}}})
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": described}), case.folder / "in.parquet")
    return case.folder / "in.parquet", {}


def nested_in_several_files(case):
    records = [{"data": {"words": text}, "meta": {"tag": case.value(label)}} for text, label in case.rows]
    (case.folder / "part0.json").write_text(json.dumps(records[:2]))
    (case.folder / "part1.json").write_text(json.dumps(records[2:]))
    return case.folder / "part*.json", {"text_column": "data.words", "label_column": "meta.tag"}


def as_label_studio(case):
    def annotations(label):
        return [] if label is None else [{"result": [{"from_name": "mood", "value": {"choices": label}}]}]

    tasks = [{"data": {"text": text, "label": "old"}, "annotations": annotations(label)} for text, label in case.rows]
    tasks.append({"data": {"text": "in doubt"}, "annotations": annotations(case.words[:1]) + annotations(case.words)})
    (case.folder / "in.json").write_text(json.dumps(tasks))
    return case.folder / "in.json", {}


def as_prodigy(case):
    options = [{"id": number, "text": word} for number, word in enumerate(case.words[::-1])]
    tasks = [
        {"text": text, "options": options, "answer": "ignore" if label is None else "accept"}
        | {"accept": [option["id"] for option in options if option["text"] in (label or ())]}
        for text, label in case.rows
    ]
    return write_jsonl(case.folder / "in.jsonl", tasks), {}


def as_doccano(case):
    records = [{"id": 1, "text": text, "label": label or [], "Comments": []} for text, label in case.rows]
    return write_jsonl(case.folder / "in.jsonl", records), {}


def as_fasttext(case):
    rows = [(text.replace("\n", " ").replace("__", ""), label) for text, label in case.rows if label]
    lines = (" ".join([*(f"__label__{word}" for word in label), text]) for text, label in rows)
    (case.folder / "in.txt").write_text("\n".join(lines), encoding="utf-8")
    return case.folder / "in.txt", {}


def frame_with_labels_apart(case):
    frame = pandas.DataFrame({"text": case.texts, "label": case.words[0], "cue_note": "mine"})
    table = memory.with_labels(memory.read(frame, "frame"), list(map(case.value, case.labels)), "labels")
    return table, {"label_column": memory.GIVEN_LABELS}


def pairs_with_labels_apart(case):
    pairs = memory.read([(text, "a second text") for text in case.texts], "pairs")
    return memory.with_labels(pairs, list(map(case.value, case.labels)), "labels"), {
        "label_column": memory.GIVEN_LABELS
    }


def a_column_for_each_label(case):
    rows = [
        (text, *("NA" if label is None else int(word in label) or "" for word in case.words))
        for text, label in case.rows
    ]
    path = write_csv(case.folder / "in.csv", rows, ("text", *case.words))
    return path, {"label_column": ",".join(case.words)}


def repeated_columns(case):
    rows = [(text, *[*(["NA"] if label is None else label), "", "", "", ""][:4]) for text, label in case.rows]
    return write_csv(case.folder / "in.csv", rows, ("text", *["Labels"] * 4)), {}


FORMATS = [
    as_csv,
    beside_rivals,
    headerless_pairs,
    as_xlsx,
    as_parquet,
    nested_in_several_files,
    as_label_studio,
    as_prodigy,
    as_doccano,
    as_fasttext,
    frame_with_labels_apart,
    pairs_with_labels_apart,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reviews")


def read(data, classes, link=SOFTMAX, **options):
    """As `calibrate` reads it for a model with these classes."""
    options = ReadOptions(**options)
    classes = named_classes(classes, options.label_map) if classes else None
    return READERS[link](open_table(data, options, labelled=True, classes=classes or ()), options, classes)


def review_of(examples, folder):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(examples.classes)), len(examples))
    write_review(epath.Path(folder), examples, probabilities)
    return folder / "label_review.csv"


def content(examples):
    return list(examples.texts), examples.labels.tolist(), examples.classes, sum(map(len, examples.skipped.values()))


def records_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def edit(path, change):
    records = [record | change(record) for record in records_of(path)]
    return write_csv(path, [record.values() for record in records], records[0])


@st.composite
def cases(draw, folder, several):
    """A case, the model's classes, and the map from the user's words to those. The words may be other classes."""
    classes = draw(CLASSES)
    words = [f"w{index}" for index in range(len(classes))]
    if classes[0] == "billing" and draw(st.booleans()):
        words = ["login", "billing", "w2"]
    label_map = ",".join(f"{word}=LABEL_{index}" for index, word in enumerate(words))
    label = st.lists(st.sampled_from(words), min_size=0 if several else 1, max_size=4 if several else 1, unique=True)
    rows = draw(st.lists(st.tuples(TEXTS.filter(str.strip), st.none() | label), min_size=2, max_size=6))
    rows += [("a plain text", words[:1]), ("another one", words[1:2])]
    return Case(folder, [text for text, _ in rows], [label for _, label in rows], words, several), classes, label_map


@pytest.mark.parametrize(
    ("written", "link"),
    [
        *((written, link) for written in FORMATS for link in (SOFTMAX, SIGMOID)),
        (a_column_for_each_label, SIGMOID),
        (repeated_columns, SIGMOID),
    ],
    ids=lambda part: getattr(part, "__name__", type(part).__name__),
)
@settings(max_examples=15)
@given(data=st.data())
def test_a_review_gives_the_same_rows_with_the_same_flags_and_with_none(folder, written, link, data):
    case, classes, label_map = data.draw(cases(folder, link is SIGMOID))
    source, options = written(case)
    examples = read(source, classes, link, label_map=label_map, **options)
    options = {name: value for name, value in options.items() if value != memory.GIVEN_LABELS}
    path = review_of(examples, folder)
    again = read(path, classes, link, label_map=label_map, **options)
    assert content(again) == content(read(path, classes, link)) == content(examples)

    (folder / "again").mkdir(exist_ok=True)
    second = review_of(again, folder / "again")
    assert list(records_of(second)[0]) == list(records_of(path)[0])
    third = read(second, classes, link, label_map=label_map, **options)
    assert content(third) == content(examples)


@pytest.mark.parametrize("link", [SOFTMAX, SIGMOID])
@pytest.mark.parametrize("numbered_by", ["position", "map", "parquet"])
def test_a_correction_in_the_users_own_number_means_what_it_did_in_their_file(numbered_by, link, tmp_path):
    classes, in_file = ("a", "b", "c"), ["a", "b", "c"] if numbered_by == "position" else ["c", "a", "b"]
    table = pyarrow.table({"text": ["first one", "second one", "third one"], "label": [0, 1, 2]})
    if numbered_by == "parquet":
        features = {"info": {"features": {"label": {"names": in_file}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    label_map = "0=c,1=a,2=b" if numbered_by == "map" else None
    path = review_of(read(tmp_path / "in.parquet", classes, link, label_map=label_map), tmp_path)
    edit(path, lambda record: {"label": "2"} if record["text"] == "first one" else {})
    corrected = read(path, classes, link)
    assert [corrected.label_of(row) for row in range(3)] == [in_file[2], in_file[1], in_file[2]]


@pytest.mark.parametrize(
    ("titles", "columns"),
    [(("", ""), "labels,3,4"), (("Unnamed: 2", "Unnamed: 3"), None), (("secondary_label", "other_labels"), None)],
)
def test_labels_that_go_on_in_other_columns_are_refused_until_those_are_named(titles, columns, tmp_path):
    rows = [("first one", "aa", "bb", "cc"), ("second one", "bb", "", ""), ("third one", "cc", "aa", "")]
    path, classes = write_csv(tmp_path / "in.csv", rows, ("text", "labels", *titles)), ("aa", "bb", "cc")
    columns = columns or ",".join(["labels", *titles])
    with pytest.raises(InputError, match=f"--label-column '{columns}'"):
        read(path, classes, SIGMOID)
    examples = read(path, classes, SIGMOID, label_column=columns)
    assert examples.labels.astype(int).tolist() == [[1, 1, 1], [0, 1, 0], [1, 0, 1]]
    assert content(read(review_of(examples, tmp_path), classes, SIGMOID)) == content(examples)


def sample_of(source, folder, **options):
    options = ReadOptions(**options)
    table = open_table(source, options, labelled=False)
    usable = [entry for entry in entries(table, find_columns(table, options, labelled=False)) if not entry.problem]
    answers = [(number, entry, None) for number, entry in enumerate(usable)]
    write_rows(epath.Path(folder / "to_label.csv"), sample_of_texts(table, answers, None))
    return folder / "to_label.csv", [entry.texts for entry in usable]


@pytest.mark.parametrize("written", FORMATS)
@settings(max_examples=8)
@given(data=st.data(), link=st.sampled_from([SOFTMAX, SIGMOID]))
def test_a_partly_labelled_sample_and_its_review_give_the_labelled_rows(folder, written, data, link):
    case, _, _ = data.draw(cases(folder, link is SIGMOID))
    source, options = written(case)
    options = {name: value for name, value in options.items() if name != "label_column"}
    path, texts = sample_of(source, folder, **options)
    edit(path, lambda record: {"label": {"0": "b", "1": "a"}.get(record["cue_row"], "")})
    labels = [1, 0] if link is SOFTMAX else [[False, True], [True, False]]
    examples = read(path, ("a", "b"), link)
    assert content(examples) == (texts[:2], labels, ("a", "b"), len(texts) - 2)
    assert content(read(path, ("a", "b"), link, **options)) == content(examples)
    assert content(read(review_of(examples, folder), ("a", "b"), link)) == content(examples)


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"question": "Which?", "choices": ["this, one", "=that", "'=neither"]}, {}),
        ({"sent1": "It rained.", "sent2": "We", "ending0": "ran", "ending1": "sat", "ending2": "swam"}, {}),
        ({"context": "other", "q": "Which?", "choice0": "a", "choice1": "b", "choice2": "c"}, {"text_column": "q"}),
    ],
)
def test_multiple_choice_with_labels_that_count_from_one(record, options, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [record | {"label": label} for label in (1, 3, 2, None)])
    flags = options | {"label_map": "1=0,2=1,3=2"}
    examples = read(source, None, **flags)
    assert examples.labels.tolist() == [0, 2, 1]
    path = review_of(examples, tmp_path)
    assert content(read(path, None)) == content(read(path, None, **flags)) == content(examples)
    sample, _ = sample_of(source, tmp_path, **options)
    assert read(edit(sample, lambda _: {"label": "1"}), None).texts[0] == examples.texts[0]


@pytest.mark.parametrize("link", [SOFTMAX, SIGMOID])
@pytest.mark.parametrize("texts", [{}, {"text": "=a text"}, {"texts": ["a text", "its pair"]}])
def test_the_review_of_saved_logits_holds_them_with_the_labels(link, texts, tmp_path):
    logits = [[0.1, -np.inf], [2.0, 3.0], [1.0, 0.0]]
    records = [
        {"logits": row, "true": label, "label": "a guess", "classes": ["a", "b"], **texts}
        for row, label in zip(logits, ["a", "b", None], strict=True)
    ]
    options = ReadOptions(label_map="a=b,b=a")
    examples, _ = labelled_logits(read_logits(write_jsonl(tmp_path / "in.jsonl", records), options), options, link=link)
    path = review_of(examples, tmp_path)
    for flags in (options, ReadOptions()):
        again, logits_again = labelled_logits(read_logits(path, flags), flags, link=link)
        assert content(again) == content(examples)
        np.testing.assert_array_equal(logits_again, np.float32(logits[:2]))
    (tmp_path / "again").mkdir()
    assert list(records_of(review_of(again, tmp_path / "again"))[0]) == list(records_of(path)[0])
    if texts:
        assert content(read(path, ("a", "b"), link)) == content(examples)


def test_corrections_count_in_the_users_own_column_and_the_old_label_is_kept(tmp_path):
    rows = [("k1", "cold room", "1", "good"), ("k2", "snug room", "5", "bad"), ("k3", "a room", "3", "bad")]
    source = write_csv(tmp_path / "in.csv", rows, ("key", "text", "stars", "label"))
    flags = {"label_column": "stars", "label_map": "1=bad,5=good,3=-"}
    path = review_of(read(source, ("bad", "good"), **flags), tmp_path)
    kept = sorted((row["key"], row["stars"], row["label"], row["cue_original_label"]) for row in records_of(path))
    assert kept == [("k1", "bad", "good", "1"), ("k2", "good", "bad", "5"), ("k3", "", "bad", "3")]
    edit(path, lambda record: {"stars": {"k1": "good", "k3": "bad"}.get(record["key"], record["stars"])})
    assert read(path, ("bad", "good")).labels.tolist() == [1, 1, 0]
    edit(path, lambda record: {"stars": "1"} if record["key"] == "k2" else {})
    assert read(path, ("bad", "good"), **flags).labels.tolist() == [1, 0, 0]
    assert read(path, ("neg", "pos"), label_map="1=neg,bad=neg,good=pos").labels.tolist() == [1, 0, 0]


def test_several_labels_can_be_corrected_with_any_separator(tmp_path):
    source = {"text": ["one", "two", "three", "four"], "labels": [["a", "b"], ["a"], ["c"], ["b"]]}
    path = review_of(read(source, tuple("abc"), SIGMOID), tmp_path)
    corrections = {"two": "b, c", "three": "", "four": "[]"}
    edit(path, lambda record: {"labels": corrections.get(record["text"], record["labels"])})
    assert read(path, tuple("abc"), SIGMOID).labels.tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]]


def test_rows_that_are_not_ranked_keep_their_reasons_and_labels(tmp_path):
    case = Case(tmp_path, ["seen", "new", "unlabelled"], [["a"], ["b"], None], ["a", "b"], several=False)
    examples = read(as_label_studio(case)[0], ("a", "b"))
    again = read(review_of(without_training_rows(examples, np.array([True, False])), tmp_path), ("a", "b"))
    assert content(again) == content(examples)
    assert list(again.skipped) == ["no label", "annotators undecided"]


def test_a_sample_has_the_names_that_parquet_gave_its_numbers(tmp_path):
    source, _ = as_parquet(Case(tmp_path, ["one", "two"], [["a"], ["b"]], ["a", "b"], several=False))
    assert [record["original_label"] for record in records_of(sample_of(source, tmp_path)[0])] == ["a", "b"]


@pytest.mark.parametrize(("name", "value"), [("separator", ";"), ("quoting", False), ("encoding", "latin-1")])
def test_a_flag_for_the_dialect_of_the_original_is_refused_by_name(name, value, tmp_path):
    path = review_of(read({"text": ["café", "thé"], "label": ["a", "b"]}, ("a", "b")), tmp_path)
    with pytest.raises(InputError, match=f"Leave out --{name}"):
        read(path, ("a", "b"), **{name: value})


def test_a_review_that_was_saved_again_in_another_dialect(tmp_path):
    examples = read({"text": ["café", "thé"], "label": ["a", "b"]}, ("a", "b"))
    path = review_of(examples, tmp_path)
    pandas.read_csv(path).to_csv(path, sep=";", encoding="latin-1", index=False)
    assert content(read(path, ("a", "b"), separator=";", encoding="latin-1")) == content(examples)


def test_a_review_whose_titles_and_numbers_were_restyled(tmp_path):
    source = {"text": ["x y"] * 3, "body": ["one", "two", "three"], "label": ["a", "b", "a"]}
    examples = read(source, ("a", "b"), text_column="body")
    path = review_of(examples, tmp_path)
    frame = pandas.read_csv(path).astype({"cue_row": float}).sort_values("cue_row", ascending=False)
    frame.rename(columns=lambda title: f" {title.replace('_', ' ').title()}").to_csv(path, index=False)
    assert content(read(path, ("a", "b"))) == content(examples)


def test_a_damaged_layout_is_named(tmp_path):
    path = review_of(read({"text": ["one", "two"], "label": ["a", "b"]}, ("a", "b")), tmp_path)
    with pytest.raises(InputError, match="'cue_layout' has been changed"):
        read(edit(path, lambda _: {"cue_layout": "checked"}), ("a", "b"))


def test_the_files_of_format_4_still_read(tmp_path):
    classes, stored = ("NEGATIVE", "NEUTRAL", "POSITIVE"), FIXTURES / "commands_format_4"
    original, review = read(stored / "rows.csv", classes), read(stored / "calibrate/label_review.csv", classes)
    assert sorted(zip(*content(review)[:2], strict=True)) == sorted(zip(*content(original)[:2], strict=True))

    (tmp_path / "to_label.csv").write_bytes((stored / "monitor/to_label.csv").read_bytes())
    sample = read(edit(tmp_path / "to_label.csv", lambda _: {"label": "neutral"}), classes)
    assert (sample.are_answers, set(sample.labels)) == (True, {1})

    path = FIXTURES / "multi_label_format_4/calibrate/label_review.csv"
    several = read(path, None, SIGMOID)
    named = [";".join(SIGMOID.named(label, several.classes)) or "[]" for label in several.labels]
    assert named == [record["labels"] for record in records_of(path)]
