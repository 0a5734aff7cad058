"""What each explanation method costs on texts of 100 words, once compiled.

python -m benchmarks.explanations RUN_FOLDER
"""

import functools
import statistics
import sys
import timeit

import cue_jax
from benchmarks.texts import review_words
from cue_jax.cli.process import tune_process

WORDS, TEXTS, REPEATS = 100, 2, 3


def main(name: str) -> None:
    tune_process()
    model, words = cue_jax.load(name), review_words()
    texts = [" ".join(words[start : start + WORDS]) for start in range(0, WORDS * TEXTS, WORDS)]
    jobs = {"predict": functools.partial(model.predict, texts)}
    jobs |= {
        method: functools.partial(model.explain, texts, method=method)
        for method in ("ufi", "gradient", "verified", "occlusion")
    }  # type: ignore[arg-type,misc]
    for job, run in jobs.items():
        seconds = [total / TEXTS for total in timeit.repeat(run, repeat=REPEATS + 1, number=1)[1:]]
        print(f"{job:<10}{statistics.median(seconds):7.3f} s a text ({min(seconds):.3f} to {max(seconds):.3f})")


if __name__ == "__main__":
    main(sys.argv[1])
