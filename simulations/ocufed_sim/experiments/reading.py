"""How fast scans are prepared, and in how much memory. Needs Linux."""

import datetime
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from ocufed.terminal import stdout
from ocufed_sim.synthetic.site import SitePlan, write_site

CHECK = [str(Path(sys.executable).with_name("client")), "check", "--json", "--site"]
DECODE_WHOLE = """
import pathlib, pydicom, sys
for path in pathlib.Path(sys.argv[1], "scans").iterdir():
    pydicom.dcmread(path).pixel_array
"""
# A child's peak memory starts from its parent's, so a small launcher stands between.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
LARGE_VOLUMES = 8


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def measure(*command: str | os.PathLike[str]) -> Cost:
    started = perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", LAUNCH, *command])
    return Cost(perf_counter() - started, *map(float, usage.split()))


def as_large_jpeg_2000(path: Path) -> pydicom.Dataset:
    """A small synthetic volume, enlarged to a Topcon Maestro2's 128 x 885 x 512."""
    volume = pydicom.dcmread(path)
    b_scan = np.asarray(Image.fromarray(volume.pixel_array[2]).resize((512, 885)))
    speckled = (b_scan * 0.8 + np.random.default_rng(0).normal(25, 12, b_scan.shape)).clip(0, 255)
    stream = imagecodecs.jpeg2k_encode(speckled.astype(np.uint8), codecformat="j2k")
    volume.Rows, volume.Columns, volume.NumberOfFrames = 885, 512, 128
    measures = volume.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.PixelSpacing, measures.SliceThickness = [0.0014, 0.0117], 0.047
    del volume.PerFrameFunctionalGroupsSequence
    volume.PixelData = encapsulate([bytes(stream)] * 128)
    volume.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    return volume


def write_copies(volume: pydicom.Dataset, site: Path, count: int) -> Path:
    """A site where each patient has ten visits, all with this volume."""
    (site / "scans").mkdir(parents=True)
    for index in range(count):
        volume.PatientID = str(index // 10)
        volume.AcquisitionDateTime = f"{datetime.date(2020, 1 + index % 10, 1):%Y%m%d}"
        volume.save_as(site / "scans" / f"{index}.dcm")
    return site


def run(counts: list[int], folder: Path) -> None:
    sample = min(write_site(folder / "sample", SitePlan("sample", patients=1)).rglob("*.dcm"))
    site = write_copies(as_large_jpeg_2000(sample), folder / "large", LARGE_VOLUMES)
    stdout.print(f"{LARGE_VOLUMES} JPEG 2000 volumes of 128 x 885 x 512")
    stdout.print(f"  client check: {measure(*CHECK, site)}")
    stdout.print(f"  pydicom, whole: {measure(sys.executable, '-c', DECODE_WHOLE, site)}")
    for count in counts:
        site = write_copies(pydicom.dcmread(sample), folder / str(count), count)
        stdout.print(f"{count:,} small volumes")
        for name in ("first", "second"):
            stdout.print(f"  {name} run: {measure(*CHECK, site)}")
