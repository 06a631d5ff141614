"""The rows of the table `args`, made from the files' own text with no step for each value."""

import json
from itertools import chain

import numpy as np
import polars as pl

from et_engine.arrays.types import Ints
from et_engine.model.entries import decoded
from et_engine.model.side_tables import arg_texts
from et_engine.model.trace import RankTrace

_BETWEEN = "\0"  # No JSON text holds it.
_AS_SHOWN = r"^(?:0|-?[1-9][0-9]*)$"


def arg_rows(trace: RankTrace, ids: Ints) -> pl.DataFrame:
    """`id`, `key`, `value` and `number`, for each key of these nodes."""
    found = arg_texts(trace, ids)
    keys = pl.Series(list(chain.from_iterable(found)), dtype=pl.String)
    joined = _BETWEEN.encode().join(chain.from_iterable(map(dict.values, found)))
    texts = pl.Series([joined.decode(errors="replace")]).str.split(_BETWEEN)[0]
    values = _shown(texts.head(len(keys)))
    return pl.DataFrame(
        {
            "id": np.repeat(ids.astype(np.int64), list(map(len, found))),
            "key": keys,
            "value": values,
            "number": values.cast(pl.Float64, strict=False),
        }
    )


def _shown(texts: pl.Series) -> pl.Series:
    """A string without its quotes, and other JSON in one spelling, however the file has it.

    Most values are integers, which have only one spelling. The rest mostly repeat.
    """
    rows = texts.str.contains(_AS_SHOWN).not_().arg_true()
    others = texts.gather(rows)
    distinct = others.unique()
    values = [decoded(text.encode()) for text in distinct.to_list()]
    shown = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return texts.scatter(rows, others.replace(distinct, pl.Series(shown, dtype=pl.String)))
