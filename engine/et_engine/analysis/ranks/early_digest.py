"""The function that opening a job is given, so that its workers digest the ranks as they read."""

from et_engine.job.sources import Source


def early_digest(source: Source) -> bytes:
    from et_engine.analysis.ranks.digest import digest_of  # One trace, or a warm job, needs none.

    return digest_of(source)
