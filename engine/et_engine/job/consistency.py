"""Whether files that were opened together can be the ranks of one job."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from et_engine.base import units
from et_engine.base.words import some, spell
from et_engine.model.metadata import Metadata
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.job.sources import Source

_MOST_NAMED = 4
MOST_SKEW_NS = 2 * 10**9
"""The clocks of two machines differ by less than this, and starting a job again takes longer."""


def rival_worlds(sizes: Iterable[int]) -> list[int]:
    """The world sizes that files state, if there are several; else nothing."""
    stated = sorted(set(sizes) - {0})
    return stated if len(stated) > 1 else []


def not_one_job(sources: Sequence["Source"]) -> str | None:
    """Why these files cannot be one job, if they cannot."""
    labels = defaultdict(list)
    for source in sources:
        labels[source.world_size].append(source.label)
    if not (sizes := rival_worlds(labels)):
        return None
    which = [f"{size:,} in {some(labels[size], 2)}" for size in sizes]
    return (
        f"These files are not one job: the world size is {some(which, between='; ')}. No "
        "collective is matched between them. Open one job at a time, or use `et-tui diff`."
    )


def unlike_devices(ranks: Mapping[int, Sequence["Source"]]) -> str | None:
    """Which ranks have which devices, if these differ."""
    having = defaultdict(list)
    for rank, sources in ranks.items():
        for names in sorted({_device_names(source.part.metadata) for source in sources} - {""}):
            having[names].append(rank)
    if len(having) < 2:
        return None
    which = [f"{names} on {spell('rank', numbers)}" for names, numbers in having.items()]
    return f"The devices differ, so these may be different runs: {some(which, between='; ')}."


def apart_in_time(ranks: Mapping[int, Sequence["Source"]]) -> str | None:
    """Which ranks were recorded after others had ended, if any were."""
    spans = sorted(
        (sources[0].span[0], max(each.span[1] for each in sources), rank)
        for rank, sources in ranks.items()
        if sources[0].part.has_times and sources[0].part.role is Role.TIMELINE
    )
    hosts = {each.part.metadata.host for sources in ranks.values() for each in sources}
    skew = 0 if len(hosts) == 1 and None not in hosts else MOST_SKEW_NS
    ends = list(accumulate((end for _, end, _ in spans), max))
    for at in range(1, len(spans)):
        if (gap := spans[at][0] - ends[at - 1]) > skew:
            early, late = (sorted(span[2] for span in part) for part in (spans[:at], spans[at:]))
            return (
                f"These may be different runs: by their clocks, {spell('rank', late)} began "
                f"{units.duration(gap)} after {spell('rank', early)} had ended."
            )
    return None


def _device_names(metadata: Metadata) -> str:
    names = {device.name[:60] for device in metadata.devices} - {""}
    return " + ".join(sorted(names)[:_MOST_NAMED])
