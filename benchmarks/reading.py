"""How fast `client check` prepares scans."""

import datetime
import sys
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from benchmarks.measuring import BIN, Row, compared, measure
from ocufed_sim.synthetic.site import SitePlan, write_site

CHECK = [str(BIN / "client"), "check", "--json", "--site"]
DECODE_WHOLE = """
import pathlib, pydicom, sys
for path in pathlib.Path(sys.argv[1], "scans").iterdir():
    pydicom.dcmread(path).pixel_array
"""
LARGE_VOLUMES, MANY_VOLUMES = 8, 1000


def as_large_jpeg_2000(path: Path, frames: int = 128) -> pydicom.Dataset:
    """A small synthetic volume, enlarged to a Topcon Maestro2's 128 x 885 x 512."""
    volume = pydicom.dcmread(path)
    b_scan = np.asarray(Image.fromarray(volume.pixel_array[2]).resize((512, 885)))
    speckled = (b_scan * 0.8 + np.random.default_rng(0).normal(25, 12, b_scan.shape)).clip(0, 255)
    stream = imagecodecs.jpeg2k_encode(speckled.astype(np.uint8), codecformat="j2k")
    volume.Rows, volume.Columns, volume.NumberOfFrames = 885, 512, frames
    measures = volume.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.PixelSpacing, measures.SliceThickness = [0.0014, 0.0117], 0.047
    del volume.PerFrameFunctionalGroupsSequence
    volume.PixelData = encapsulate([bytes(stream)] * frames)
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


def with_outcomes(site: Path, scans: int) -> Path:
    """Add outcomes to a site from `write_copies`, in which two patients of three convert."""
    eye = pydicom.dcmread(next((site / "scans").iterdir())).ImageLaterality
    rows = [
        f"{at},{eye},{'2020-09-01' if at % 3 else ''},2020-{8 if at % 3 else 10:02}-01\n"
        for at in range(scans // 10)
    ]
    (site / "outcomes.csv").write_text(
        "".join(["patient_id,eye,conversion_date,last_visit_date\n", *rows])
    )
    return site


def sample_scan(folder: Path, scanner: str = "Aster") -> Path:
    return min(write_site(folder / "sample", SitePlan("sample", scanner, 1)).rglob("*.dcm"))


def reading(folder: Path) -> Iterator[Row]:
    sample = sample_scan(folder)
    site = write_copies(as_large_jpeg_2000(sample), folder / "large", LARGE_VOLUMES)
    ours, whole = measure(*CHECK, site), measure(sys.executable, "-c", DECODE_WHOLE, site)
    work = f"`client check` on {LARGE_VOLUMES} JPEG 2000 volumes of 128 x 885 x 512"
    yield compared(work, ours.seconds, "pydicom, each whole", whole.seconds)

    kinds = {
        "uncompressed volumes of 5 x 160 x 256": pydicom.dcmread(sample),
        "JPEG 2000 volumes of 5 x 885 x 512": as_large_jpeg_2000(sample, frames=5),
    }
    for at, (kind, volume) in enumerate(kinds.items()):
        site = write_copies(volume, folder / f"many-{at}", MANY_VOLUMES)
        first, again = measure(*CHECK, site), measure(*CHECK, site)
        work = f"`client check` again on {MANY_VOLUMES:,} {kind}"
        yield compared(work, again.seconds, "its first run", first.seconds)
