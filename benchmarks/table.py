"""A job's outcome as Markdown."""

import statistics

from benchmarks.bench import Outcome


def markdown(job: str, outcome: Outcome) -> str:
    timings = outcome.get("timings", {})
    medians = {name: statistics.median(own["seconds"]) for name, own in timings.items()}
    lines = [f"## {job}", "", f"{outcome['machine']}; {outcome['dtype']}.", ""]
    if timings:
        lines += ["| Run | Median, s | Range | Times | Peak MB |", "|---|---|---|---|---|"]
    for name, own in timings.items():
        seconds = own["seconds"]
        memory = f"{own['megabytes']:,}" + (f" + {own['gpu_megabytes']:,} GPU" if "gpu_megabytes" in own else "")
        lines.append(
            f"| {name} | {medians[name]:.4g} | {min(seconds):g}–{max(seconds):g} | {len(seconds)} | {memory} |"
        )
    lines += [""] * bool(timings)
    lines += [f"- {medians[top] / medians[bottom]:.2f}×: {top} ÷ {bottom}" for top, bottom in outcome.get("ratios", ())]
    lines += [f"- {name}: {value:.5g}" for name, value in outcome.get("figures", {}).items()]
    return "\n".join([*lines, ""])
