"""The chain of work that sets the length of a window. docs/critical-path.md has the rules.

`schedule` gathers what depends on what, from `threads`, `streams`, `records`, `waits`, `releases`,
`full_queue`, `collectives` and `recordings`. `walk` follows it back from the window's end, and
`pieces` names what ran on the way.
`edges` puts every dependency, taken or not, in a `graph`, from which `solve`
works out slack and what-if. `traced` and `saved` offer all that as a `path.CriticalPath`,
`moved` gives one other ids, and `archive` is its file. `across` gives the path of a whole job,
which the package `job` finds.
"""

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.traced import charged_to, critical_path, time_on_path

__all__ = ["CriticalPath", "charged_to", "critical_path", "time_on_path"]
