"""The flags that start a command on several hosts."""

import dataclasses

from cue_jax.errors import require


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster:
    """Run on several hosts. Start the same command on each."""

    distributed: bool = False
    """Start jax.distributed. On a TPU pod or under Slurm it finds the other hosts by itself."""
    coordinator: str | None = None
    """Elsewhere: process 0's HOST:PORT."""
    process_count: int | None = None
    """Elsewhere: how many processes there are."""
    process_id: int | None = None
    """Elsewhere: this process's number, from 0."""
    heartbeat_seconds: int = 100
    """A process that is silent for this long counts as dead, and the others end with an error."""

    def __post_init__(self) -> None:
        explicit = [value is not None for value in (self.coordinator, self.process_count, self.process_id)]
        require(
            self.distributed or not any(explicit), "--coordinator, --process-count and --process-id need --distributed."
        )
        require(
            all(explicit) or not any(explicit), "Give all of --coordinator, --process-count and --process-id, or none."
        )
        require(
            0 <= (self.process_id or 0) < (self.process_count or 1),
            "--process-id must be from 0 to one below --process-count.",
        )
