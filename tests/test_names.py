"""A search for a class finds one thing."""

import re
from collections import Counter

from tests.conftest import ROOT


def test_no_class_name_is_defined_twice():
    names = Counter(
        name
        for package in ("engine/et_engine", "et_tui")
        for path in (ROOT / package).rglob("*.py")
        for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE)
    )
    assert names["Trace"] == 1
    assert [name for name, count in names.items() if count > 1] == []
