"""No command loses a file: not its input, not a user's own, and not one that somebody has edited."""

import contextlib
import os
import pathlib
import shutil
import stat

import pytest

import cue_jax
from cue_jax import cli
from cue_jax.runs import guard
from cue_jax.workflows import doctor
from tests.support import FIXTURES, contents

pytestmark = pytest.mark.usefixtures("few_resamples", "blank_figures")

STORED = FIXTURES / "commands_format_4"
# Each writes into `out`, and reads from a copy of the stored folder.
CALLS = {
    "fit": "fit --data rows.csv --model ../bert --finetune False --out out",
    "train": "train --config config.py --epochs 1 --calibrator temperature --out out",
    "calibrate": "calibrate --logits logits.jsonl --calibrator matrix --out out",
    "calibrate new rules": "calibrate --model calibrate --max-risk 0.8 --out out",
    "evaluate": "evaluate --logits logits.jsonl --out out",
    "predict": "predict --model calibrate --data rows.csv --out out/answers.csv",
    "explain": "explain --model calibrate --text Fine --out out/words.html",
    "explain faithfulness": "explain --model calibrate --data rows.csv --faithfulness --rows 2 --out out/test.json",
    "monitor": "monitor --model calibrate --data rows.csv --out out",
    "sweep": "sweep --config sweep.py --out out",
    "compare": "compare calibrate new_rules --out out",
    "doctor": "doctor --json out/found.json",
    "export": "export --model calibrate --format huggingface --out out",
    "export onnx": "export --model calibrate --format onnx --out out",
}
SLOW = ("fit", "train", "sweep", "explain faithfulness", "export onnx")
OUT = pathlib.Path("out")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "bert", tmp_path / "bert")
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    shutil.copy(FIXTURES / "run_format_4" / "config.py", ".")
    monkeypatch.setattr(doctor, "_run", lambda *_: doctor.Check(status="passed", finding="Fine."))


def visible(folder):
    return {name: content for name, content in contents(folder).items() if "/." not in f"/{name}"}


def lay_out(files):
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    for name, content in files.items():
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUT / name).write_bytes(content)


@contextlib.contextmanager
def moments_of_a_kill():
    """A killed process cleans nothing up, so it leaves what the folder holds. Yields that, before each file moves."""
    move, moments = guard._move, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "_move", lambda *paths: moments.append(contents(OUT)) or move(*paths))
        yield moments


def assert_none_is_lost(arguments, capsys, usual, precious):
    """Runs on the precious files. Those that a refusal names are put back as usual, until the command gets through."""
    while precious:
        lay_out(usual | precious)
        capsys.readouterr()
        code = cli.run(arguments)
        messages = capsys.readouterr().err
        assert set(precious.values()) <= set(contents(OUT).values()), messages
        if code != 2:
            assert code == 0, messages
            return
        refusal = messages.splitlines()[-1]
        if "not an empty folder" in refusal:
            return
        named = [name for name in precious if name.partition("/")[0] in refusal]
        assert named, refusal
        precious = {name: content for name, content in precious.items() if name not in named}


def test_every_command_is_tried():
    assert {call.split()[0] for call in CALLS.values()} == set(cli.COMMANDS)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CALLS])
def test_no_file_is_lost_and_a_killed_command_goes_on(name, command, capsys):
    arguments = CALLS[name].split()
    with moments_of_a_kill() as when_killed:
        command(*arguments)
    finished, written = contents(OUT), visible(OUT)
    assert when_killed

    users = {file: f"The user's own {file}".encode() for file in written}
    assert_none_is_lost(arguments, capsys, {}, users)
    edited = {file: content + b" " * (number + 1) for number, (file, content) in enumerate(written.items())}
    assert_none_is_lost(arguments, capsys, finished, edited)

    for files in when_killed:
        lay_out(files)
        assert "keeps the" not in command(*arguments).messages
        assert not [file for file in contents(OUT) if "partial" in file or "damaged" in file]
        assert {file for file in written if "checkpoints/" not in file} <= visible(OUT).keys()


@pytest.mark.parametrize("name", ["predict", "monitor"])
def test_an_earlier_output_is_replaced_even_if_that_was_cut_short(name, command):
    arguments = CALLS[name].split()
    command(*arguments)
    earlier = visible(OUT)
    rows = pathlib.Path("rows.csv")
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:20]))
    with moments_of_a_kill() as when_killed:
        command(*arguments)
    later = visible(OUT)
    assert all(later[file] != earlier[file] for file in earlier)
    for files in when_killed:
        lay_out(files)
        command(*arguments)
        assert visible(OUT) == later


@pytest.mark.parametrize("way", ["name", "pattern", "symbolic link", "hard link", "linked folder"])
@pytest.mark.parametrize(("name", "file"), [("predict", "answers.csv"), ("monitor", "to_label.csv")])
def test_an_input_is_never_replaced_though_we_wrote_it(name, file, way, command):
    command(*CALLS[name].split())
    before = contents(OUT)
    pathlib.Path("symbolic.csv").symlink_to(OUT / file)
    pathlib.Path("hard.csv").hardlink_to(OUT / file)
    pathlib.Path("linked").symlink_to(OUT)
    source = {
        "name": OUT / file,
        "pattern": "out/*.csv",
        "symbolic link": "symbolic.csv",
        "hard link": "hard.csv",
        "linked folder": f"linked/{file}",
    }[way]
    assert "is the input file" in command(*CALLS[name].replace("rows.csv", str(source)).split(), code=2).messages
    assert contents(OUT) == before


def test_a_runs_own_rows_are_not_replaced_as_its_input(command):
    command(*CALLS["calibrate"].split())
    arguments = CALLS["calibrate"].replace("logits.jsonl", "out/predictions/test.jsonl").split()
    assert "is the input file" in command(*arguments, code=2).messages


def test_annotated_parted_rows_stay_while_the_comparison_goes_on(command):
    command(*CALLS["compare"].split())
    (OUT / "parted_rows.csv").write_text("my notes")
    (OUT / "report.html").unlink()
    assert "keeps the parted_rows.csv" in command(*CALLS["compare"].split()).messages
    assert (OUT / "parted_rows.csv").read_text() == "my notes"
    assert (OUT / "report.html").exists()


def test_a_labelled_sample_of_the_last_release_is_kept(command):
    sample = pathlib.Path("monitor/to_label.csv")
    sample.write_text(sample.read_text().replace(",,", ",positive,", 1))
    before = sample.read_bytes()
    assert "to_label.csv" in command(*CALLS["monitor"].split()[:-1], "monitor", code=2).messages
    assert sample.read_bytes() == before


def test_a_report_of_the_last_release_is_copied_before_it_is_replaced(command):
    pathlib.Path("monitor/report.html").write_text("my notes")
    for _ in range(2):
        command(*CALLS["monitor"].split()[:-1], "monitor")
    assert pathlib.Path("monitor/earlier/report.html").read_text() == "my notes"
    assert "<html" in pathlib.Path("monitor/report.html").read_text()


def test_an_empty_file_is_written_and_keeps_its_mode_and_its_link():
    pathlib.Path("private.jsonl").touch(0o600)
    pathlib.Path("latest.jsonl").symlink_to("private.jsonl")
    for text in ("Fine", "Poor"):
        cue_jax.predict("calibrate", [text], out="latest.jsonl")
    assert pathlib.Path("latest.jsonl").is_symlink()
    assert stat.S_IMODE(pathlib.Path("private.jsonl").stat().st_mode) == 0o600
    assert pathlib.Path("private.jsonl").read_text().startswith('{"row": 0')


def test_a_pipe_is_refused_without_waiting_on_it():
    os.mkfifo("pipe.jsonl")
    with pytest.raises(cue_jax.InputError, match="already exists"):
        cue_jax.predict("calibrate", ["Fine"], out="pipe.jsonl")


def test_a_pattern_passes_over_the_records():
    cue_jax.predict("calibrate", "rows.csv", out="out/answers.csv")
    assert len(cue_jax.predict("calibrate", "out/*")) == 48


@pytest.mark.parametrize("out", [".", "../private"])
def test_an_export_goes_into_the_folder_that_is_there(out, monkeypatch):
    model, folder = cue_jax.load("calibrate"), pathlib.Path("private").resolve()
    folder.mkdir(0o700)
    (folder / "lost+found").mkdir()
    before = folder.stat()
    monkeypatch.chdir(folder)
    cue_jax.export(model, out, format="huggingface")
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert contents(folder) == visible(folder)
    assert cue_jax.load(".").predict("Fine") == model.predict("Fine")


def test_a_half_written_export_never_predicts_without_its_calibration():
    with moments_of_a_kill() as when_killed:
        cue_jax.export("calibrate", OUT, format="huggingface")
    assert len(when_killed) > 5
    for files in when_killed:
        lay_out(files)
        with pytest.raises(cue_jax.InputError):
            cue_jax.predict(OUT, ["Fine"])
