"""Unpacks the newest wheel in a folder and, away from the checkout, trains the quick start on a tiny model."""

import os
import pathlib
import subprocess
import sys
import tempfile
import zipfile

if __name__ == "__main__":
    wheel = max(pathlib.Path(sys.argv[1]).glob("*.whl"), key=lambda path: path.stat().st_mtime)
    model = pathlib.Path(__file__).resolve().parent / "fixtures" / "bert"
    with tempfile.TemporaryDirectory() as scratch:
        zipfile.ZipFile(wheel).extractall(scratch)
        quickstart = ["train", "--config", "quickstart", "--model", model, "--epochs", "1", "--data.max-rows", "20"]
        quick = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0", "JAX_COMPILATION_CACHE_DIR": scratch}
        subprocess.run(
            [sys.executable, "-m", "cue_jax", *quickstart, "--out", "run"], cwd=scratch, env=quick, check=True
        )
        assert "shipped_configs" in pathlib.Path(scratch, "run", "run.json").read_text()
