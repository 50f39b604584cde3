"""A study on many scans and on many sites, beside a tenth of each. It trains very little."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pydicom

from benchmarks.apart import MEMORY_FILE
from benchmarks.measuring import Row, measure
from benchmarks.reading import sample_scan, with_outcomes, write_copies

STUDY = "forecast: {rows: 32, columns: 32, rounds: 2, steps: 2, pairs: 4}"
SCANS_OF_A_SMALL_SITE = 120


class Use(NamedTuple):
    cpu_seconds: float
    coordinator: float  # megabytes
    sites: float

    def __str__(self) -> str:
        return "{:,.0f} s; the coordinator {:,.0f} MB, the sites {:,.0f} MB".format(*self)


def scale(folder: Path, scans: int, sites: int) -> Iterator[Row]:
    volume = pydicom.dcmread(sample_scan(folder, "Cedar"))
    (folder / "study.yaml").write_text(STUDY)

    def use(sites: int, scans: int) -> Use:
        run = folder / f"{sites}x{scans}"
        first = with_outcomes(write_copies(volume, run / "0", scans), scans)
        for number in range(1, sites):
            (run / str(number)).symlink_to(first)
        folders = [run / str(number) for number in range(sites)]
        study = sys.executable, "-m", "benchmarks.apart", run / "out", folder / "study.yaml"
        try:
            seconds = measure(*study, *folders).cpu_seconds
            return Use(seconds, *map(float, (run / "out" / MEMORY_FILE).read_text().split()))
        finally:
            shutil.rmtree(run)  # 50,000 scans take 30 GB

    yield _row(f"{scans:,} scans at one site", use(1, scans), use(1, scans // 10))
    yield _row(f"{sites} sites", *(use(n, SCANS_OF_A_SMALL_SITE) for n in (sites, sites // 10)))


def _row(work: str, whole: Use, tenth: Use) -> Row:
    growth = ", ".join(f"{ours / theirs:.2f}x" for ours, theirs in zip(whole, tenth, strict=True))
    return f"a study of {work}", str(whole), f"a tenth: {tenth}", growth
