"""Take the manual's pictures and the README's animation again: `python -m docs.make_images`.

It needs pillow, fontconfig, torch, and the screenshot tool in ../shared.
"""

import importlib.util
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"
COMMAND = str(Path(sys.executable).with_name("et-tui"))
DEMO = ["demo"]
ENV = {"OMP_NUM_THREADS": "1"}  # A replay is steadier so.

Shot = tuple[str, str]
"""The keys to press, and a text that shows once the screen is ready."""

# For each picture: the arguments, the size and the shot.
PICTURES = {
    "app": (DEMO, (110, 32), ("H", "aten::addmm")),
    "findings": (DEMO, (100, 30), ("F", "Try:")),
    "flame": (DEMO, (100, 30), ("L", "Transformer")),
    "replay": (DEMO, (100, 30), ("/ B l o c k _ 0 enter r", "ops ran")),
    "ranks": ([str(ROOT / "samples" / "ddp")], (80, 24), ("", "stalled")),
    "ranks-timeline": ([str(ROOT / "samples" / "ddp")], (100, 18), ("t", "its host is in")),
}
# From the ranks of a job to the line that holds it up, and what mending that would buy.
ANIMATION = [
    ("", "would go from"),
    ("t", "its host is in"),
    ("enter", "likely line"),
    ("F", "by gain"),
]
FRAME_MS = 3500


def screens(
    arguments: list[str], size: tuple[int, int], shots: list[Shot]
) -> Iterator[Image.Image]:
    tool = ROOT.parent / "shared" / "tools" / "screenshot.py"
    spec = importlib.util.spec_from_file_location("screenshot", tool)
    spec.loader.exec_module(screenshot := importlib.util.module_from_spec(spec))
    with (
        tempfile.TemporaryDirectory() as data,  # So that no earlier run or bookmark shows.
        screenshot.Terminal([COMMAND, *arguments], *size, {**ENV, "ET_TUI_DATA_DIR": data}) as app,
    ):
        app.wait_for("-bound", 60)
        for keys, ready in shots:
            app.press(*keys.split())
            app.wait_for(ready, 60)
            app.press("ctrl+l")
            app.save_png(path := Path(data, "screen.png"))
            yield Image.open(path).quantize(64, dither=Image.Dither.NONE)


def main() -> None:
    for name, (arguments, size, shot) in PICTURES.items():
        (picture,) = screens(arguments, size, [shot])
        picture.save(IMAGES / f"{name}.png", optimize=True)
    first, *rest = screens([*DEMO, "job"], (100, 24), ANIMATION)
    first.save(IMAGES / "job.gif", save_all=True, append_images=rest, duration=FRAME_MS, loop=0)


if __name__ == "__main__":
    main()
