"""Take the manual's screenshots of the samples again: `python -m docs.make_images`.

It needs pillow, fontconfig, torch, and the screenshot tool in ../shared.
"""

import importlib.util
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("et-tui"))
DEMO = ["demo"]
ENV = {"OMP_NUM_THREADS": "1"}  # A replay is steadier so.

# For each picture: the arguments, the size, the keys, and a text that shows once it is ready.
PICTURES = {
    "app": (DEMO, (110, 32), "H", "aten::addmm"),
    "findings": (DEMO, (100, 30), "F", "Try:"),
    "flame": (DEMO, (100, 30), "L", "Transformer"),
    "replay": (DEMO, (100, 30), "/ B l o c k _ 0 enter r", "ops ran"),
    "ranks": ([str(ROOT / "samples" / "ddp")], (80, 24), "", "stalled"),
    "ranks-timeline": ([str(ROOT / "samples" / "ddp")], (100, 18), "t", "its host is in"),
}


def main() -> None:
    tool = ROOT.parent / "shared" / "tools" / "screenshot.py"
    spec = importlib.util.spec_from_file_location("screenshot", tool)
    spec.loader.exec_module(screenshot := importlib.util.module_from_spec(spec))
    for name, (arguments, size, keys, ready) in PICTURES.items():
        path, command = ROOT / "docs" / "images" / f"{name}.png", [COMMAND, *arguments]
        with (
            tempfile.TemporaryDirectory() as data,  # So that no earlier run or bookmark shows.
            screenshot.Terminal(command, *size, {**ENV, "ET_TUI_DATA_DIR": data}) as terminal,
        ):
            terminal.wait_for("-bound", 60)
            terminal.press(*keys.split())
            terminal.wait_for(ready, 60)
            terminal.press("ctrl+l")
            terminal.save_png(path)
        Image.open(path).quantize(64, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    main()
