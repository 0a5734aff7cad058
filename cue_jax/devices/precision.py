"""The dtypes of the encoder's matrix products, and the one that this hardware trains fastest in."""

import pathlib
from typing import Final, Literal

import jax

Dtype = Literal["float32", "bfloat16"]
# With "auto", training steps take the fastest dtype, and all else is in float32.
TrainingDtype = Literal["auto", "float32", "bfloat16"]
AUTO: Final = "auto"
FLOAT32: Final = "float32"
BFLOAT16: Final = "bfloat16"
DTYPES = (FLOAT32, BFLOAT16)

# Linux's names for the x86 instructions that XLA has a bfloat16 product for.
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_CPU_DESCRIPTION = pathlib.Path("/proc/cpuinfo")
# That of NVIDIA's Ampere.
_LEAST_COMPUTE_CAPABILITY = 8


def outside_steps(dtype: str) -> str:
    """The dtype that calibrates and predicts, in a run that trains with this setting."""
    return FLOAT32 if dtype == AUTO else dtype


def fastest_dtype() -> Dtype:
    """bfloat16 where the devices multiply it natively. Elsewhere it would only add conversions."""
    return BFLOAT16 if _multiplies_bfloat16(jax.local_devices()[0]) else FLOAT32


def _multiplies_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        return _CPU_DESCRIPTION.exists() and not _BFLOAT16_FLAGS.isdisjoint(_CPU_DESCRIPTION.read_text().split())
    if device.platform == "gpu":
        # NVIDIA's is such as "8.6". AMD's is a name, which does not tell.
        major, _, _ = device.compute_capability.partition(".")
        return major.isdigit() and int(major) >= _LEAST_COMPUTE_CAPABILITY
    return device.platform == "tpu"
