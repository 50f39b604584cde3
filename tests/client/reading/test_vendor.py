import datetime
import struct
import sys

import numpy as np
import pytest
from eyepy.core.utils import from_e2e_intensity
from eyepy.io.he import HeE2eReader, HeVolReader

from ocufed_client.preparing.flatten import prepare_b_scans
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading import reasons
from ocufed_client.reading.volume import Filing
from tests.client.exports import CENTRAL, SPACING, cube, expected, outcomes
from tests.client.vendor_files import TAKEN, e2e, e2e_patient, e2e_series, fda, vol

SPECTRALIS = "Heidelberg Engineering Spectralis"


@pytest.fixture
def read_bytes(tmp_path):
    def read_bytes(content):
        (tmp_path / "scan").write_bytes(content)
        return outcomes(tmp_path / "scan")

    return read_bytes


def distance(pixels, other):
    return np.abs(
        np.frombuffer(pixels, np.uint8) - np.frombuffer(other, np.uint8).astype(int)
    ).mean()


def test_vol(read_bytes, tmp_path):
    (scan,) = read_bytes(vol())
    assert scan.filing == Filing(
        "007", "L", TAKEN.date(), TAKEN.time(), SPECTRALIS, "", birth_date="19541003"
    )
    assert (scan.width_mm, scan.height_mm) == pytest.approx((6, 0.6))
    assert distance(scan.pixels, expected()) < 0.5
    whole = HeVolReader(tmp_path / "scan").parsed_file  # the file is one that eyepy reads
    assert (whole.patient_id, len(whole.bscans)) == ("007", 11)


def test_b_scans_that_run_leftwards_are_mirrored_back(read_bytes):
    assert read_bytes(vol(leftwards=True)) == read_bytes(vol())


def test_fda(read_bytes):
    (scan,) = read_bytes(fda())
    assert scan.filing == Filing("007", "L", TAKEN.date(), TAKEN.time(), "Topcon Maestro2", "")
    assert scan.pixels == expected()


@pytest.mark.parametrize("prefix", [b"", b"E2EMultipleVolumeFile".ljust(64, b"\0")])
def test_each_volume_of_an_e2e_has_its_own_patient_eye_and_date(read_bytes, prefix):
    later = TAKEN + datetime.timedelta(400)
    content = e2e(
        [*e2e_patient(1, b"007"), *e2e_series((1, 1, 1)), *e2e_series((1, 1, 2), pattern=5)],
        [*e2e_patient(2, b"008"), *e2e_series((2, 2, 3), b"L", later, seed=1)],
    )
    first, star, second = read_bytes(prefix + content)
    assert first.filing == Filing(
        "007", "R", TAKEN.date(), TAKEN.time(), SPECTRALIS, "Volume", sex="F"
    )
    assert second.filing == Filing(
        "008", "L", later.date(), later.time(), SPECTRALIS, "Volume", sex="F"
    )
    assert star == reasons.NOT_RASTER
    assert (first.width_mm, first.height_mm) == pytest.approx((6, 0.6))
    for seed, scan in enumerate((first, second)):
        coarse = prepare_b_scans(cube(seed)[CENTRAL] // 32, *SPACING[1:]).pixels
        assert distance(scan.pixels, coarse.tobytes()) < 2


def test_an_e2e_agrees_with_eyepys_reader(read_bytes, tmp_path):
    (scan,) = read_bytes(e2e([*e2e_patient(1, b"007"), *e2e_series((1, 1, 1))]))
    with HeE2eReader(tmp_path / "scan") as reader:
        raw = [one.get_bscan() for one in reader.series[0].slices.values()]
    b_scans = from_e2e_intensity(np.stack(raw))
    assert (
        distance(scan.pixels, prepare_b_scans(b_scans[CENTRAL], *SPACING[1:]).pixels.tobytes()) < 1
    )


def test_other_patterns_are_not_cubes(read_bytes):
    assert read_bytes(vol(pattern=5)) == read_bytes(fda(pattern=3)) == [reasons.NOT_RASTER]


def test_an_e2e_directory_that_points_to_itself(read_bytes):
    content = bytearray(e2e(e2e_series((1, 1, 1))))
    content[88 + 44] = 88
    assert read_bytes(content) == [reasons.DAMAGED]


def test_without_the_extra_the_reason_names_it_and_installing_it_is_enough(tmp_path, monkeypatch):
    (tmp_path / "scan.fda").write_bytes(fda())
    with ScanStore(tmp_path / "store") as store:
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "construct", None)
            patch.delitem(sys.modules, "ocufed_client.reading.vendor.fda", raising=False)
            store.update([tmp_path / "scan.fda"])
        assert "pip install 'ocufed[vendor]'" in store.skipped()[0].reason
        store.update([tmp_path / "scan.fda"])
        assert (len(store.scans()), store.skipped()) == (1, [])


def test_an_e2e_that_claims_billions_of_empty_texts(read_bytes):
    texts = struct.pack("<II", 2**32 - 1, 0)
    entries = [*e2e_patient(1, b"007"), *e2e_series((1, 1, 1))]
    (scan,) = read_bytes(e2e([*entries, ((1, 1, 1, -1), 0, 9006, texts)]))
    assert scan.filing.protocol == "Volume"

    content = bytearray(e2e([*entries, ((1, 1, 1, -1), 0, 11, texts)]))
    content[-16:-12] = struct.pack("<I", 9006)  # only the index says that it holds an eye
    assert read_bytes(content) == [reasons.DAMAGED]


def test_control_characters_stay_out_of_the_scanners_name(read_bytes):
    (scan,) = read_bytes(fda().replace(b"Maestro2", b"\x1bMaestro"))
    assert scan.filing.scanner == "Topcon Maestro"
