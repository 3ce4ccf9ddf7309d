import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster import InputError
from fakecluster.tools.cache import Cache

RESULT = {"summary": {"cost": 1.5}, "jobs": [{"name": "é"}], "notes": ["a note"], "failure": None}


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 180), st.integers(0, 3) | st.just(999), st.text('17a"[]{},:', max_size=3))
def test_a_damaged_file_counts_as_absent(tmp_path_factory, at, length, junk):
    folder = tmp_path_factory.getbasetemp() / "cache"
    cache = Cache(folder)
    cache.put("key", RESULT)
    assert cache.get("key") == RESULT
    text = (folder / "key.json").read_text()
    (folder / "key.json").write_text(text[:at] + junk + text[at + length :])
    assert cache.get("key") in (None, RESULT)


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Name another folder"):
        Cache.create(tmp_path / "file" / "cache")
