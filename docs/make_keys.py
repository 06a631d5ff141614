"""Rewrite the tables of keys.md from the app's bindings: `python -m docs.make_keys`."""

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import et_tui
from et_tui.explorer.extend import features, in_bar_order
from et_tui.explorer.screen import TREE
from et_tui.explorer.state import OPS
from et_tui.toolkit.keys import Binding, shown_key

PAGE = Path(__file__).with_name("keys.md")
_MARKER = "<!-- The rest is written by `python -m docs.make_keys`. -->\n"

# Views with keys whose module has no tab, or None for those left out.
_OTHER_VIEWS = {
    "Explorer": "Everywhere",
    "Shell": "Everywhere",
    "Rows": "In any list",
    "Table": "In any list",
    "Tree": "In any tree",
    "Page": "In text",
    "OpsPane": f"In {OPS}",
    "TimelinePane": "In the full timeline",
    "RanksPane": "In Ranks",
    "HeatMap": "In Ranks",
    "RanksTimeline": "In the timeline of all ranks",
    "DiffScreen": "In a diff",
    "HangView": "In the hang report",
    "SavedPathScreen": "In a saved critical path",
    **dict.fromkeys(("SnapshotScreen", "MomentChart"), "In a memory snapshot"),
    "LiveFlame": "In a snapshot's Flame",
    "SegmentRows": "In a snapshot's Segments",
    "Help": None,
}


def sections() -> dict[str, list[Binding]]:
    """Every binding of the app, under the heading that it has in the page."""
    tabs = sorted((tab for feature in features() for tab in feature.tabs), key=lambda t: t.order)
    found: dict[str, list[Binding]] = defaultdict(list)
    found["Tabs"] = [
        Binding(tab.key, tab.title, section=tab.group.value) for tab in in_bar_order([TREE, *tabs])
    ]
    found["Everywhere"] = []
    for feature in features():
        for binding, _ in feature.commands:
            found[binding.section if binding.keys else "Only in the palette"].append(binding)
    beside_tab = {tab.pane.__module__: f"In {tab.title}" for tab in tabs}
    in_views: dict[str, list[Binding]] = defaultdict(list)
    for view in _classes():
        own = [member.binding for member in vars(view).values() if hasattr(member, "binding")]
        if own and (heading := beside_tab.get(view.__module__) or _OTHER_VIEWS[view.__name__]):
            in_views[heading] += own
    for heading in dict.fromkeys([*_OTHER_VIEWS.values(), *beside_tab.values()]):
        if heading in in_views:
            found[heading] += in_views[heading]
    found["Only in the palette"] = found.pop("Only in the palette")
    return found


def page() -> str:
    lines = []
    for heading, bindings in sections().items():
        lines += ["", f"## {heading}", ""]
        if heading == "Tabs":
            lines += ["| Question | Tabs |", "| --- | --- |"]
            for question, tabs in groupby(bindings, key=lambda binding: binding.section):
                listed = ", ".join(f"{_keys(tab)} {tab.title}" for tab in tabs)
                lines.append(f"| {question} | {listed} |")
        elif any(binding.keys for binding in bindings):
            lines += ["| Key | |", "| --- | --- |"]
            lines += [f"| {_keys(binding)} | {binding.title} |" for binding in bindings]
        else:
            lines += [f"- {binding.title}" for binding in bindings]
    return PAGE.read_text().partition(_MARKER)[0] + _MARKER + "\n".join(lines) + "\n"


def _keys(binding: Binding) -> str:
    return " ".join(f"`{shown_key(key)}`" for key in binding.keys.split()) or "palette"


def _classes() -> Iterable[type]:
    for found in pkgutil.walk_packages(et_tui.__path__, "et_tui."):
        if not found.name.startswith("et_tui.cli"):
            members = inspect.getmembers(importlib.import_module(found.name), inspect.isclass)
            yield from (member for _, member in members if member.__module__ == found.name)


if __name__ == "__main__":
    PAGE.write_text(page())
