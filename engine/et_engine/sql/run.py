"""Run one query that can only read the trace, and say in plain words why it failed."""

import difflib
import re

import polars as pl

from et_engine.base.errors import TraceError
from et_engine.sql.tables import TABLES

LONGEST_QUERY = 10_000  # characters
MOST_OPERATORS = 200  # Polars takes minutes to plan a chain of a few thousand.
_OPERATOR = re.compile(r"[-+*/%&^]|\|\|?|::|\b(?:and|or)\b")
# A quoted name is kept, since it may be a table's, but no text or comment can begin within it.
_NOT_CODE = re.compile(r"""("[^"]*"|`[^`]*`)|'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_DECIMAL = re.compile(rf"{_NOT_CODE.pattern}|(?<![\w.])(\d+\.\d*|\.\d+)(?![\w.])", re.DOTALL)
_READING = ("select", "with", "from", "values", "table", "show", "describe", "explain")
_EXAMPLE = "Try: SELECT name, sum(self_ns) AS self_ns FROM nodes GROUP BY name ORDER BY 2 DESC"
_FAILURES = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    OverflowError,
    ValueError,
)


def checked_words(text: str) -> list[str]:
    """The words of a query in lower case, less its strings and comments. It must be a read."""
    if len(text) > LONGEST_QUERY:
        raise TraceError(f"The query is longer than {LONGEST_QUERY:,} characters.")
    code = _NOT_CODE.sub(r" \1 ", text).lower()
    if len(_OPERATOR.findall(code)) > MOST_OPERATORS:
        raise TraceError(
            f"The query has more than {MOST_OPERATORS} operators.", "For a list, use IN (...)."
        )
    words = re.findall(r"\w+", code)
    if not words:
        raise TraceError("The query is empty.", _EXAMPLE)
    if words[0] not in _READING:
        raise TraceError(f"A query begins with SELECT or WITH, not {words[0]!r}.", _EXAMPLE)
    return words


def execute(
    text: str, frames: dict[str, pl.LazyFrame], lacking: dict[str, TraceError], limit: int | None
) -> pl.DataFrame:
    """Run a query that can read `frames`, but no file or URL, and can write nothing.

    `lacking` has the error for each table that it names and that could not be built.
    """
    context = pl.SQLContext(frames, allow_file_reads=False, allow_file_writes=False)
    try:
        context.execute(text, eager=False)  # So that a mistake is placed in the text as typed.
        result = context.execute(_with_floats(text), eager=False)
        result = result.with_columns(pl.selectors.binary().bin.encode("hex"))  # CSV has no bytes.
        frame = (result if limit is None else result.head(limit)).collect(engine="streaming")
        frame.select(pl.selectors.temporal()).rows()  # Or a date out of range fails when shown.
        return frame
    except _FAILURES as error:
        raise _explained(str(error), text, lacking) from None


def _with_floats(text: str) -> str:
    """Polars takes `1.0` for a decimal, with which a division keeps only six places."""
    return _DECIMAL.sub(lambda found: f"{found[2]}e0" if found[2] else found[0], text)


def _explained(message: str, text: str, lacking: dict[str, TraceError]) -> TraceError:
    first = message.split("\n")[0].removeprefix("sql parser error: ")
    if missing := re.search(r"relation '(.*)' was not found", first):
        return lacking.get(missing[1]) or _unknown("table", missing[1], list(TABLES))
    if missing := re.search(r'unable to find column "(.*?)"; valid columns: \[(.*)\]', first):
        return _unknown("column", missing[1], re.findall(r'"(.*?)"', missing[2]))
    if "files is disabled" in first:
        return TraceError(
            "A query cannot read or write files or URLs.", _choices("table", [*TABLES])
        )
    if wrong := re.fullmatch(
        r"Expected: (.*), found: (.*?)(?: at Line: (\d+), Column: (\d+))?", first
    ):
        expected, found, line, column = wrong.groups()
        if found == "EOF":
            return TraceError(f"The query ends too soon: it needs {expected}.")
        place = f"line {line}, column {column}" if "\n" in text else f"column {column}"
        return TraceError(f"The query has {found!r} at {place}, where it needs {expected}.")
    return TraceError(f"The query failed: {first.rstrip('.')}.")


def _unknown(noun: str, name: str, known: list[str]) -> TraceError:
    near = [each for each in known if each.startswith(name.lower())]
    near = near or difflib.get_close_matches(name.lower(), known, n=1)
    guess = f" Did you mean {near[0]}?" if near else ""
    if noun == "column" and re.search(r"\W", name):
        guess = " Text goes in single quotes."
    return TraceError(f"There is no {noun} {name!r}.{guess}", _choices(noun, known))


def _choices(noun: str, known: list[str]) -> str:
    return f"The {noun}s are {', '.join(known)}."
