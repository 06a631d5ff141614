"""Do all that `et-tui replay TRACE...` does before it hands the plan to torch."""

import sys

from et_engine.workers import tuning


def main() -> None:
    tuning.tune_command()
    tuning.import_numpy()
    from et_engine.job.opening import open_job
    from et_engine.model.scope import WHOLE
    from et_engine.replay.plan import plan
    from et_engine.replay.protocol import Settings
    from et_engine.replay.recorded import how_recorded
    from et_engine.replay.runner import drafts_of
    from et_engine.replay.selection import of_job

    job = open_job(sys.argv[1:])
    drafts = drafts_of(of_job(job, WHOLE).within(job), Settings(), [])
    how_recorded(drafts)
    for each in map(plan, drafts):
        print(f"{len(each.calls):,} calls, {each.peak_bytes:,} bytes")


if __name__ == "__main__":
    main()
