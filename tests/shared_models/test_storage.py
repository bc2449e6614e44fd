import stat

import pytest

from fedquilt.shared_models.storage import write_whole, writing_whole


def test_a_write_that_is_cut_short_leaves_the_old_content(tmp_path):
    write_whole(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), writing_whole(tmp_path / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_private_file_is_never_one_that_another_could_have_opened(tmp_path):
    with (tmp_path / ".page.html.partial").open("w+") as opened_earlier:
        write_whole(tmp_path / "page.html", "a patient", private=True)
        assert opened_earlier.read() == ""
    assert stat.S_IMODE((tmp_path / "page.html").stat().st_mode) == 0o600
