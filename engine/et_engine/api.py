"""The analyses of the Python API, as methods of `Trace`. Each is imported when first called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from et_engine.analysis.scope import WHOLE, Scope
from et_engine.lazy import pl

if TYPE_CHECKING:
    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.trace import Trace


class Analyses:
    @property
    def _trace(self) -> Trace:
        return cast("Trace", self)

    def tree(
        self, scope: Scope = WHOLE, *, depth: int | None = None, match: str | None = None
    ) -> pl.DataFrame:
        """The rows of `nodes` in a scope, down to `depth`, whose names fit the glob `match`."""
        from et_engine.analysis.listing import tree

        return tree(self._trace, scope, depth, match)

    def threads(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """The thread index: one row for each thread and stream, with the id of its root."""
        from et_engine.analysis.listing import threads

        return threads(self._trace, scope)

    def hotspots(
        self, scope: Scope = WHOLE, *, by: str = "op", rank_by: str | None = None
    ) -> pl.DataFrame:
        """Calls and times added up by name, costliest first."""
        from et_engine.analysis.hotspots import hotspots

        return hotspots(self._trace, scope, by, rank_by)

    def findings(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """What slows one rank, costliest first, each with its evidence and a suggestion."""
        from et_engine.analysis.findings import findings

        return findings(self._trace, scope)

    def critical_path(self, scope: Scope = WHOLE) -> CriticalPath:
        """The chain of work that sets the length of the scope, in one rank."""
        from et_engine.analysis.critical_path import critical_path

        return critical_path(self._trace, scope)

    def sql(self, query: str, scope: Scope = WHOLE) -> pl.DataFrame:
        """The result of a query over the tables in docs/sql.md."""
        from et_engine.sql.run import query as run

        return run(self._trace, scope, query)

    def replay(self, scope: Scope = WHOLE, **settings: Any) -> pl.DataFrame:
        """Run the scope's ops with torch in a worker process: one row for each. Nothing is stored.

        `settings` are named as the flags of `et-tui replay`, such as `iterations`.
        """
        from et_engine.replay.protocol import Settings
        from et_engine.replay.runner import Replayer
        from et_engine.replay.selection import of_scope

        with Replayer() as replayer:
            return replayer.replay(of_scope(self._trace, scope), Settings(**settings)).rows
