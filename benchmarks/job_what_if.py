"""A job's what-if against reality. It needs torch.

    python -m benchmarks.job_what_if [sleeps] [compute]

`record_jobs` records DDP, FSDP2, tensor parallel and GPipe on gloo with one slow rank, and again
with that rank mended. From the first recording alone, `et-tui ranks` must name the rank and predict
the step of the second. Figures are medians over the rounds. The recordings stay in the work folder.
"""

import json
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import record_jobs
from benchmarks.harness import ET_TUI, WORK, measure, print_table

ROUNDS = {"sleeps": 2, "compute": 3}
TOLERANCE = {"sleeps": 0.05, "compute": 0.10}


def true_step(folder: Path) -> float:
    """The median step of a recording in ns, read from the files without et-tui."""
    return statistics.median(
        1000 * event["dur"]
        for file in folder.glob("rank-*.json")
        for event in json.loads(file.read_text())["traceEvents"]
        if event["name"].startswith("ProfilerStep#") and event["name"] != "ProfilerStep#1"
    )


def compare(folder: Path, work: str) -> list[str]:
    answers, before, after = [], [], []
    for number in range(ROUNDS[work]):
        slow, mended = (folder / f"{state}-{number}" for state in ("slow", "mended"))
        taken = measure([ET_TUI, "ranks", slow, "--json"], {"ET_TUI_CACHE_DIR": f"{folder}/cache"})
        answers.append(json.loads(taken.output))
        before.append(true_step(slow))
        after.append(true_step(mended))
    named = [each for each in answers if each["slow_ranks"] == [record_jobs.SLOW_RANK]]
    row = [folder.name, work, f"{len(named)} of {len(answers)}", _ms(statistics.median(before))]
    real = statistics.median(after)
    if not named:
        return [*row, "", _ms(real), "", "missed"]
    predicted = statistics.median(each["predicted_step_ns"] for each in named)
    error = predicted / real - 1
    verdict = "met" if abs(error) <= TOLERANCE[work] else "missed"
    return [*row, _ms(predicted), _ms(real), f"{error:+.1%}", f"{TOLERANCE[work]:.0%}: {verdict}"]


def _ms(ns: float) -> str:
    return f"{ns / 1e6:.0f} ms"


def main(works: list[str]) -> None:
    rows = []
    for work in works:
        shutil.rmtree(folder := WORK / f"jobs-{work}", ignore_errors=True)
        record_jobs.record(folder, work, ROUNDS[work], [*record_jobs.JOBS])
        rows += [compare(folder / job, work) for job in record_jobs.JOBS]
    times = ["Recorded", "Predicted", "Recorded again"]
    print_table(["Job", "Work", "Rank named", *times, "Error", "Target"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or [*ROUNDS])
