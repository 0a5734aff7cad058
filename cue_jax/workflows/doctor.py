"""`cue-jax doctor`: proves a machine before hours are spent on it, with no network, data or weights."""

import contextlib
import functools
import importlib.metadata
import logging
import math
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

from etils import epath

from cue_jax import files
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.diagnosis import calibration, checks, speed
from cue_jax.diagnosis.checks import Outcome
from cue_jax.errors import Interrupted, TrainingError, cause_of
from cue_jax.prediction.output_files import check_output, write_json_output
from cue_jax.records import Json, Record
from cue_jax.runs import guard, run_folder

logger = logging.getLogger(__name__)


class Check(Record, extra="allow"):
    """One check's result over all hosts. Its figures are further fields, with None for one that is not finite."""

    status: Literal["passed", "failed", "skipped"]
    finding: str


class Diagnosis(Record):
    """The machine, and what each check found on it."""

    devices: str
    platform: str
    versions: dict[str, str]
    seconds: float
    checks: dict[str, Check]

    @property
    def failed(self) -> list[str]:
        return [name for name, check in self.checks.items() if check.status == "failed"]

    def to_json(self) -> Json:
        return {"command": "doctor", "passed": not self.failed, **super().to_json()}


def doctor(
    *, out: files.PathLike | None = None, json: files.PathLike | None = None, distributed: bool = False
) -> dict[str, Any]:
    """Check that this machine trains and calibrates correctly, and measure its speed. It takes about a minute.

    Args:
        out: A folder to try saving and resuming in, by default a temporary one. What is written there is removed.
        json: A file to write the diagnosis to.
        distributed: Also check that every host takes part. Call `jax.distributed.initialize` first.

    Returns:
        What that file holds. "passed" says whether no check failed, and "checks" has each one's finding.

    Example:
        >>> import cue_jax
        >>> cue_jax.doctor()["checks"]["calibration"]["status"]
        'passed'
    """
    return run_folder.with_format(diagnose(out=out, json=json, distributed=distributed).to_json())


def diagnose(*, out: files.PathLike | None, json: files.PathLike | None, distributed: bool) -> Diagnosis:
    """The typed result that `doctor` returns as JSON, and that the command line prints."""
    check_output(json, (".json",), None, "--json")
    if out is not None:
        guard.require_folder(files.as_path(out))
    started = time.monotonic()
    devices = Devices()

    results = {}
    if distributed:
        results["hosts"] = _run("hosts", lambda: checks.hosts_take_part(devices))
    for dtype in checks.LIMITS:
        results[dtype] = _run(dtype, functools.partial(checks.agreement, devices, dtype))
    learning = checks.learning(devices)
    results["finetuning"] = _run("finetuning", lambda: next(learning))
    results["plugin"] = _run("plugin", lambda: next(learning, Outcome(False, "It needs the fine-tuned model.", {})))
    results["calibration"] = _run("calibration", calibration.agreement)
    if distributed and not out:
        results["resuming"] = Check(
            status="skipped", finding="Several hosts need a folder that they share: pass --out."
        )
    else:
        results["resuming"] = _run("resuming", lambda: _resuming(devices, out))
    results["speed"] = _run("speed", lambda: speed.speed(devices, speed.load_for(devices)))

    diagnosis = Diagnosis(
        devices=str(devices),
        platform=devices.platform,
        versions={name: importlib.metadata.version(name) for name in ("cue-jax", "jax", "jaxlib")},
        seconds=round(time.monotonic() - started, 1),
        checks=results,
    )
    write_json_output(json, run_folder.with_format(diagnosis.to_json()))
    return diagnosis


def _run(name: str, check: Callable[[], Outcome]) -> Check:
    logger.info("Checking %s.", name)
    try:
        outcome = check()
    except Interrupted:
        raise
    except Exception as error:  # A driver's faults have no common type.
        if hosts.are_several():
            # The other hosts may be waiting inside this check, so none can go on to the next.
            raise TrainingError(f"The check of {name} failed on this host: {cause_of(error)}.") from error
        outcome = Outcome(False, f"{cause_of(error)}.", {})

    failing_hosts = [number for number, passed in enumerate(hosts.from_all(outcome.passed)) if not passed]
    finding = outcome.finding
    if failing_hosts and outcome.passed:
        finding += f" It fails on process {failing_hosts[0]}."
    figures = {key: _finite_or_none(value) for key, value in outcome.figures.items()}
    return Check(status="failed" if failing_hosts else "passed", finding=finding, **figures)


def _finite_or_none(figure: float | str) -> float | str | None:
    return None if isinstance(figure, float) and not math.isfinite(figure) else figure


def _resuming(devices: Devices, out: files.PathLike | None) -> Outcome:
    with _scratch(out) as folder:
        return checks.resuming(devices, folder)


@contextlib.contextmanager
def _scratch(out: files.PathLike | None) -> Iterator[epath.Path]:
    """A new folder with the same name on all hosts, which is removed afterwards."""
    shared_number = hosts.from_all(secrets.randbits(31))[0]
    folder = files.as_path(out or tempfile.gettempdir()) / f"doctor-{shared_number:08x}"
    # In a bucket, a folder exists only once it holds something.
    hosts.on_primary(lambda: files.write_text(folder / "README", "Made by cue-jax doctor, and safe to delete.\n"))
    try:
        yield folder
        hosts.from_all(0)  # No host may still be reading it.
    finally:
        if hosts.is_primary():
            files.remove(folder)
