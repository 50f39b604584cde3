from datetime import date

from ocufed.forecast.metadata import Adjustment, ForecastMetadata
from ocufed_client.cohort import Eye
from ocufed_client.forecast.geometry import by_geometry
from tests.client.small_site import scan


def test_a_scanner_with_other_pixels_gets_its_own_name_and_adjustment():
    sizes = [(0.0039, 0.0112), (0.0039, 0.0112), (0.0039, 0.0125), (0.002, 0.0117)]
    scans = [
        scan("a", "R", date(2020 + at, 1, 1), row_mm=row, column_mm=column)
        for at, (row, column) in enumerate(sizes)
    ]
    (eye,), usual = by_geometry([Eye("a", "R", tuple(scans), None)])
    assert [each.scanner for each in eye.scans] == ["Aster"] * 3 + ["Aster (2 × 12 µm)"]

    own = {
        name: Adjustment(shift=at + 1, basis="outcomes", pixel_size=size)
        for at, (name, size) in enumerate(usual.items())
    }
    metadata = ForecastMetadata.model_construct(adjustments={"vienna": own})
    found = [
        metadata.for_pixel_size(size).shift("vienna", "Aster")
        for size in [(3.9, 12.0), (2.0, 12.0), (7.7, 12.0), (3.9, 24.0)]
    ]
    assert found == [1, 2, None, None]
