import gc
import importlib.metadata
import logging
import os
import tempfile
from typing import NamedTuple

# Before JAX and the hub's client load. Workers and subprocesses inherit these, and share compiled code.
if "CUE_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="cue_jax_tests_")
    os.environ["CUE_TEST_CACHE"] = _cache.name
# Such as "cuda", to run the tests on one accelerator.
ACCELERATOR = os.environ.get("CUE_TEST_ACCELERATOR")
# Compiling is a third of the suite's time.
XLA_FLAGS = ["--xla_gpu_autotune_level=0" if ACCELERATOR else "--xla_backend_optimization_level=0"]
if not ACCELERATOR and importlib.metadata.version("jaxlib").startswith("0.10."):
    # These save nearly half of it, but another XLA may lack them.
    XLA_FLAGS += [
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_cpu_parallel_codegen_split_count=1",
        "--xla_llvm_disable_expensive_passes=true",
    ]
os.environ |= {
    "JAX_PLATFORMS": f"{ACCELERATOR},cpu" if ACCELERATOR else "cpu",
    # Otherwise the first worker would take most of a GPU's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_NUM_CPU_DEVICES": "8",
    "JAX_COMPILATION_CACHE_DIR": os.path.join(os.environ["CUE_TEST_CACHE"], "xla"),  # noqa: PTH118
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "XLA_FLAGS": " ".join(XLA_FLAGS),
    # As the command line sets it, so that it does not matter whether a command ran first.
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    # The workers already fill the cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "HF_DATASETS_CACHE": os.path.join(os.environ["CUE_TEST_CACHE"], "datasets"),  # noqa: PTH118
    "HF_DATASETS_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "1"),
}

from cue_jax.cli.process import collect_garbage_seldom, reuse_freed_memory

collect_garbage_seldom()
reuse_freed_memory()

import hypothesis
import jax
import jaxtyping
import pytest

from tests.support import FIXTURES, first_layers, resampling, reviews, write_csv

jaxtyping.install_import_hook(["cue_jax.models.encoder", "cue_jax.models.classifier"], "beartype.beartype")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

ALL_DEVICES = jax.devices()


def pytest_runtest_setup(item):
    if ACCELERATOR and item.get_closest_marker("simulated"):
        pytest.skip("It needs simulated CPU devices or hosts.")


@pytest.fixture(scope="session", autouse=True)
def _one_device_by_default():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "devices", lambda *_: ALL_DEVICES[:1])
        yield


@pytest.fixture(scope="module", autouse=True)
def _keep_what_outlives_a_module():
    """That is mostly imports and JAX's caches, which every full garbage collection would walk again."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def few_resamples():
    """For a module whose tests do not depend on the bootstrap's intervals."""
    with resampling(50):
        yield


@pytest.fixture
def blank_figures(monkeypatch):
    """For a test that writes many reports and looks at none of their figures."""
    monkeypatch.setattr("cue_jax.report.plots._encoded", lambda *_: b"")


@pytest.fixture
def use_devices(monkeypatch):
    """Call it with how many of the eight simulated devices the machine should seem to have."""
    return lambda count: monkeypatch.setattr(jax, "devices", lambda *_: ALL_DEVICES[:count])


@pytest.fixture
def warned():
    """The figures of the latest warning of each kind. It fills as warnings are given, by a command too."""
    figures = {}
    handler = logging.Handler()
    handler.emit = lambda record: figures.update({record.kind: record.figures})
    logging.getLogger("cue_jax.notices").addHandler(handler)
    yield figures
    logging.getLogger("cue_jax.notices").removeHandler(handler)


class Outcome(NamedTuple):
    output: str
    messages: str


@pytest.fixture
def command(capsys):
    """Runs the command line in this process and checks its exit code."""
    from cue_jax import cli

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main(list(map(str, arguments)))
        outcome = Outcome(*capsys.readouterr())
        assert ended.value.code == code, outcome.messages
        return outcome

    return run


CONFIG = """
import cue_jax

def get_config():
    return cue_jax.Config(
        model={model!r},
        data=cue_jax.Data(train={data!r}, held_out=0.2),
        objective=cue_jax.CME(weight=0.01, scale="batch"),
        plugin=cue_jax.CUE(latent=8, epochs=20, min_steps=1, batch_size=32),
        epochs=3,
        batch_size=18,
        learning_rate=3e-3,
        weight_decay=0.01,
        max_length=32,
        dtype="float32",
        guarantees=cue_jax.Guarantees(max_risk=0.7, coverage=0.8),
        logging=cue_jax.Logging(log_every=4),
    )
"""


@pytest.fixture(scope="session")
def labelled_file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", reviews(200))


@pytest.fixture(scope="session")
def config_file(labelled_file):
    """It starts from an export, which a process opens without the seconds that importing transformers takes."""
    import cue_jax

    path, model = labelled_file.with_name("tiny.py"), labelled_file.with_name("model")
    cue_jax.export(FIXTURES / "bert", model, format="huggingface")
    path.write_text(CONFIG.format(model=str(model), data=str(labelled_file)))
    return path


@pytest.fixture(scope="session")
def two_layers(config_file):
    """That model with only a first and a last layer, as tracing and compiling a step take time for each."""
    return first_layers(config_file.with_name("model"), 2, config_file.with_name("two_layers"))


@pytest.fixture(scope="session")
def trained_run(config_file, tmp_path_factory):
    """A finished run of both phases, as the command line writes it. Tests must not change it."""
    import cue_jax
    from cue_jax.spelling import with_flags

    folder = tmp_path_factory.mktemp("trained") / "run"
    with with_flags(), resampling():
        cue_jax.train(config_file, folder)
    return folder
