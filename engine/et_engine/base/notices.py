"""The count of everything that was repaired, dropped or guessed while reading."""

import msgspec


class Notice(msgspec.Struct):
    """One kind of oddity: what it is and what was done, how often, and where it first showed."""

    text: str
    count: int
    where: str
    damage: bool
    """True if the file is at fault, which is what `strict` refuses."""

    def __str__(self) -> str:
        if self.count > 1:
            return f"{self.text} ({self.count:,} times, first {self.where})."
        return f"{self.text} (once, {self.where})."


class Notices:
    """Collects one `Notice` for each text."""

    def __init__(self) -> None:
        self._by_text: dict[str, Notice] = {}

    def add(self, text: str, where: str, count: int = 1, *, damage: bool = True) -> None:
        if count:
            self._by_text.setdefault(text, Notice(text, 0, where, damage)).count += count

    def all(self) -> list[Notice]:
        return list(self._by_text.values())
