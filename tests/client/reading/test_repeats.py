import datetime
from dataclasses import replace
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ocufed_client.reading.repeats import DUPLICATE, REPEAT, one_a_day
from ocufed_client.reading.scan import Scan, Skipped

DAY = datetime.date(2020, 3, 4)
FIRST = Scan(1, Path("first"), "7", "R", DAY, "", time=datetime.time(9), fingerprint="z")
LAST = replace(FIRST, path=Path("last"), time=datetime.time(10), fingerprint="a")


def test_the_last_scan_of_the_day_is_kept():
    copy, other_eye = replace(LAST, path=Path("copy")), replace(FIRST, eye="L")
    assert one_a_day([FIRST, LAST, copy, other_eye]) == (
        [LAST, other_eye],
        [Skipped(Path("first"), REPEAT), Skipped(Path("copy"), DUPLICATE)],
    )


@given(
    st.lists(
        st.builds(
            replace,
            st.just(FIRST),
            eye=st.sampled_from("LR"),
            date=st.dates(DAY, DAY + datetime.timedelta(1)),
            time=st.sampled_from([None, FIRST.time, LAST.time]),
            fingerprint=st.sampled_from("abc"),
        )
    )
)
def test_one_scan_a_visit_whatever_the_order(scans):
    kept, skipped = one_a_day(scans)
    assert sorted((one.eye, one.date) for one in kept) == sorted({(s.eye, s.date) for s in scans})
    assert len(kept) + len(skipped) == len(scans)
    assert {one.fingerprint for one in kept} == {s.fingerprint for s in one_a_day(scans[::-1])[0]}
