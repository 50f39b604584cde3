import shutil

import pytest

from ocufed_client.preparing.files_in_use import FilesInUse


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("gone", ["scans/0", "scans/link", "target", "scans"])
def test_a_file_that_goes_is_missed_at_once(tmp_path, count, gone):
    (folder := tmp_path / "scans").mkdir()
    paths = [folder / str(number) for number in range(count)]
    for path in *paths, tmp_path / "target", folder / "unused":
        path.touch()
    (folder / "link").symlink_to(tmp_path / "target")
    files = FilesInUse([*paths, folder / "link"])
    (folder / "unused").unlink()
    assert files.all_exist()
    shutil.rmtree(folder) if gone == "scans" else (tmp_path / gone).unlink()
    assert not files.all_exist()
