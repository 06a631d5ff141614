"""The peak rates of devices. docs/roofline.md gives the source of each figure."""

import re
from collections.abc import Mapping

import msgspec

from et_engine.base.errors import TraceError
from et_engine.model.metadata import Device
from et_engine.model.trace import RankTrace

PRECISIONS = ("f64", "f32", "tf32", "f16", "bf16", "f8", "i8", "f4")


class Peaks(msgspec.Struct, frozen=True):
    """What a device can do at best, with dense tensors. None where that is not known."""

    name: str
    tb_per_s: float | None = None
    tflops: tuple[float | None, ...] = (None,) * len(PRECISIONS)
    """TFLOP/s of matrix products, for each of `PRECISIONS`."""

    def tflops_in(self, precision: str) -> float | None:
        return dict(zip(PRECISIONS, self.tflops, strict=True)).get(precision)

    def overridden(self, tflops: Mapping[str, float], tb_per_s: float | None) -> "Peaks":
        """With these figures in place of its own. The key `all` stands for any precision."""
        if not tflops and tb_per_s is None:
            return self
        return Peaks(
            f"{self.name}, with the peaks given",
            tb_per_s or self.tb_per_s,
            tuple(tflops.get(p, tflops.get("all", self.tflops_in(p))) for p in PRECISIONS),
        )


class _KnownDevice(msgspec.Struct, frozen=True):
    peaks: Peaks
    pattern: str
    """Searched for in the name that the driver gives."""
    processors: int | None
    """A partition has the name of the whole device, and fewer of these."""
    gib: range | None = None
    """Its memory, where that is what tells two models apart."""
    architecture: tuple[int, int] | None = None
    """For ROCm, which can leave the name blank or generic."""

    def fits(self, found: Device) -> bool:
        name, memory = found.name, found.memory_bytes
        if name in ("", "AMD Radeon Graphics"):
            architecture = found.compute_major, found.compute_minor
            named = architecture == self.architecture and found.processors is not None
        else:
            named = bool(re.search(self.pattern, name)) and "MIG" not in name
        return (
            named
            and (found.processors is None or self.processors in (None, found.processors))
            and (self.gib is None or (memory is not None and memory >> 30 in self.gib))
        )


_VOLTA = (7.8, 15.7, None, 125, None, None, None, None)
_AMPERE = (19.5, 19.5, 156, 312, 312, None, 624, None)
_HOPPER = (67, 67, 494.5, 989, 989, 1979, 1979, None)
_H20 = (None, None, None, 148, 148, 296, 296, None)
_CDNA2 = (45.3, 45.3, None, 181, 181, None, 181, None)
_CDNA2_X = (None, 47.9, None, 191.5, 191.5, None, 191.5, None)
_CDNA3 = (163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, None)
_CDNA3_A = (122.6, 122.6, 490.3, 980.6, 980.6, 1961.2, 1961.2, None)
_CDNA4 = (72.1, 144.2, None, 2309.6, 2309.6, 4614, 4614, 9225)
_CDNA4_LIQUID = (None, None, None, 2500, 2500, 5000, None, 10100)
_DEVICES = (
    _KnownDevice(Peaks("T4", 0.3, (None, 8.1, None, 65, None, None, 130, None)), r"\bT4\b", 40),
    _KnownDevice(Peaks("V100-SXM", 0.9, _VOLTA), r"V100-SXM", 80),
    _KnownDevice(Peaks("A100-40GB", 1.555, _AMPERE), r"\bA100\b", 108, range(36, 41)),
    _KnownDevice(Peaks("A100-PCIe-80GB", 1.94, _AMPERE), r"\bA100\b.*PCI", 108, range(76, 81)),
    _KnownDevice(Peaks("A100-80GB", 2.039, _AMPERE), r"\bA100\b", 108, range(76, 81)),
    _KnownDevice(Peaks("L4", 0.3, (None, 30.3, 60, 121, 121, 242, 242, None)), r"\bL4\b", None),
    _KnownDevice(
        Peaks("L40S", 0.86, (None, 91.6, 183, 362, 362, 733, 733, None)), r"\bL40S\b", None
    ),
    _KnownDevice(
        Peaks("H100-PCIe", 2.0, (None, 51, 378, 756, 756, 1513, 1513, None)), r"H100 PCIe", None
    ),
    _KnownDevice(Peaks("H100-SXM", 3.35, _HOPPER), r"\bH100\b(?! NVL)", 132, range(76, 81)),
    _KnownDevice(Peaks("H200", 4.8, _HOPPER), r"\bH200\b(?! NVL)", 132),
    _KnownDevice(Peaks("H800-SXM", 3.35, (None, *_HOPPER[1:])), r"\bH800\b(?! (NVL|PCI))", 132),
    _KnownDevice(Peaks("H20", 4.0, _H20), r"\bH20\b", None, range(90, 98)),
    _KnownDevice(Peaks("H20-141GB", 4.8, _H20), r"\bH20\b", None, range(135, 145)),
    _KnownDevice(Peaks("GH200-96GB", 4.0, _HOPPER), r"\bGH200\b", 132, range(90, 98)),
    _KnownDevice(Peaks("GH200-144GB", 4.8, _HOPPER), r"\bGH200\b", 132, range(135, 145)),
    _KnownDevice(
        Peaks("B200", 8.0, (None, 80, 1125, 2250, 2250, 4500, 4500, 9000)), r"\bB200\b", None
    ),
    _KnownDevice(
        Peaks("GB200", 8.0, (None, 80, 1250, 2500, 2500, 5000, 5000, 10000)), r"\bGB200\b", None
    ),
    # Each of an MI250's two dies is a device of its own, and the same as an MI210.
    _KnownDevice(Peaks("MI210", 1.6, _CDNA2), r"MI2[15]0", 104, None, (9, 0)),
    _KnownDevice(Peaks("MI250X", 1.64, _CDNA2_X), r"MI250", 110, None, (9, 0)),
    _KnownDevice(Peaks("MI300A", 5.3, _CDNA3_A), r"MI300A", 228, None, (9, 4)),
    _KnownDevice(Peaks("MI300X", 5.3, _CDNA3), r"MI300X", 304, range(186, 193), (9, 4)),
    _KnownDevice(Peaks("MI325X", 6.0, _CDNA3), r"MI325X", 304, range(250, 257), (9, 4)),
    _KnownDevice(Peaks("MI350X", 8.0, _CDNA4), r"MI350X", None),
    _KnownDevice(Peaks("MI355X", 8.0, _CDNA4_LIQUID), r"MI355X", None),
)
KNOWN = {device.peaks.name: device.peaks for device in _DEVICES}


def named(name: str) -> Peaks:
    """One of `KNOWN`, in any case."""
    for known, peaks in KNOWN.items():
        if known.lower() == name.lower():
            return peaks
    raise TraceError(f"No peaks are known for {name!r}.", f"Use one of {', '.join(KNOWN)}.")


def peaks_of(trace: RankTrace) -> Peaks:
    """The peaks of the device that it ran on. If it is not in the table, only its name."""
    return trace.cached("peaks", lambda: _identify(trace))


def devices_used(trace: RankTrace) -> list[Device]:
    """Those of the machine's devices that have a stream; all, if the ids do not tell."""
    devices, ids = trace.metadata.devices, _ids_with_streams(trace)
    return [each for each in devices if str(each.id) in ids] or list(devices)


def _ids_with_streams(trace: RankTrace) -> set[str]:
    return set(trace.tracks.filter(is_stream=True)["pid"])


def _identify(trace: RankTrace) -> Peaks:
    if not (used := devices_used(trace)):
        return Peaks("unnamed device" if _ids_with_streams(trace) else "CPU")
    found = [next((d.peaks for d in _DEVICES if d.fits(each)), None) for each in used]
    if len(set(found)) > 1:
        return Peaks("several kinds of device")
    return found[0] or Peaks(used[0].name or "unnamed device")
