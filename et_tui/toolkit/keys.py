"""Commands: the one table behind the keys, the footer, the help and the palette."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

EVERYWHERE = "Everywhere"
"""The help's section for the commands that name no other."""

_SHOWN = {"up": "↑", "down": "↓", "left": "←", "right": "→", "escape": "esc"}
_SHOWN |= {"pageup": "pgup", "pagedown": "pgdn", "delete": "del"}


def shown_key(key: str) -> str:
    """A key's name as the user sees it."""
    return _SHOWN.get(key, key)


class Command(NamedTuple):
    """Something the user can do now."""

    keys: tuple[str, ...]  # characters, or Textual's names such as "enter"; none: palette only
    title: str  # in the help and the palette
    run: Callable[[], object]
    hint: str = ""  # a word that puts it in the footer
    section: str = EVERYWHERE  # of the help

    @property
    def shown_keys(self) -> list[str]:
        return [shown_key(key) for key in self.keys]


@dataclass(frozen=True)
class Binding:
    """A command that still lacks its subject: a view, or the app's state."""

    keys: str
    title: str
    hint: str = ""
    when: Callable[[Any], object] | None = None
    section: str = EVERYWHERE

    def applies(self, subject: object) -> bool:
        return self.when is None or bool(self.when(subject))

    def to(self, run: Callable[[], object]) -> Command:
        return Command(tuple(self.keys.split()), self.title, run, self.hint, self.section)


def key(
    keys: str, title: str, *, hint: str = "", when: Callable[[Any], object] | None = None
) -> Callable[[Function], Function]:
    """Make a view's method a command. Spaces separate `keys`; `when` is given the view."""

    def stamp(method: Function) -> Function:
        vars(method)["binding"] = Binding(keys, title, hint, when)
        return method

    return stamp


def commands_of(view: object) -> list[Command]:
    """The methods marked with `key` that apply now, a subclass's before its base's."""
    owner: type = type(view)
    return [
        binding.to(getattr(view, name))
        for name, binding in _bindings(owner).items()
        if binding.applies(view)
    ]


@cache
def _bindings(owner: type) -> dict[str, Binding]:
    found: dict[str, Binding] = {}
    for base in owner.__mro__:
        for name, member in vars(base).items():
            if isinstance(binding := getattr(member, "binding", None), Binding):
                found.setdefault(name, binding)
    return found
