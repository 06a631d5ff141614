"""The what-if that the command's flags ask for, and its answer as text and as JSON."""

from typing import TYPE_CHECKING, Any, NamedTuple

import click

from et_engine.base.words import spell

if TYPE_CHECKING:
    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.analysis.critical_path.solve import Prediction

Named = str | tuple[str, int]
"""A glob, or a glob and the rank that it is for."""


class Question(NamedTuple):
    factors: dict[Named, float]
    launched: bool
    like_median: list[int]
    transfers: float | None

    @classmethod
    def parse(
        cls,
        changes: tuple[str, ...],
        launched: bool,
        like_median: tuple[int, ...],
        transfers: str | None,
    ) -> "Question":
        from et_engine.analysis.critical_path.solve import parse_change, parse_factor

        factors = dict(map(parse_change, changes))
        if len(factors) < len(changes):
            raise click.UsageError("--what-if gives one glob two factors.")
        if launched and not factors:
            raise click.UsageError("--launched needs --what-if.")
        factor = None if transfers is None else parse_factor(transfers)
        return cls(factors, launched, sorted(set(like_median)), factor)

    @property
    def is_asked(self) -> bool:
        return bool(self.factors or self.like_median) or self.transfers is not None

    def put_to(self, path: "CriticalPath") -> "Prediction | None":
        if not self.is_asked:
            return None
        return path.what_if(
            self.factors,
            launched=self.launched,
            transfers=1 if self.transfers is None else self.transfers,
            like_median=self.like_median,
        )

    def unmatched(self, prediction: "Prediction | None") -> list[str]:
        """A warning for each glob that fits nothing."""
        return [
            f"No event in the window is named {glob!r}{_on(rank)}."
            for glob, rank, _, matches in (self._changes(prediction) if prediction else ())
            if not matches
        ]

    def words(self, prediction: "Prediction") -> str:
        asked = [
            f"{glob} ×{factor:g}{_on(rank)} ({matches:,} matched)"
            for glob, rank, factor, matches in self._changes(prediction)
        ]
        if self.like_median:
            asked.append(f"{spell('rank', self.like_median)} kept the others' pace")
        if self.transfers is not None:
            asked.append(f"transfers ×{self.transfers:g}")
        return f"What if {', '.join(asked)}"

    def answer(self, prediction: "Prediction | None") -> dict[str, Any]:
        """The keys that a prediction adds to the JSON."""
        if prediction is None:
            return {}
        changes = [
            {"glob": glob, "factor": factor, "matches": matches}
            | ({} if rank is None else {"rank": rank})
            for glob, rank, factor, matches in self._changes(prediction)
        ]
        asked = {"what_if": changes, "like_median": self.like_median, "transfers": self.transfers}
        found = {"predicted_ns": prediction.predicted_ns, "if_waits_ns": prediction.if_waits_ns}
        return found | asked

    def _changes(self, prediction: "Prediction") -> list[tuple[str, int | None, float, int]]:
        """Each glob, its rank, its factor, and how many events it fits."""
        found = []
        for named, factor in self.factors.items():
            glob, rank = (named, None) if isinstance(named, str) else named
            found.append((glob, rank, factor, prediction.matches[named]))
        return found


def _on(rank: int | None) -> str:
    return "" if rank is None else f" on rank {rank}"
