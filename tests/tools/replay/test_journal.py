import json

from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.tools.replay.journal import Journal

RESULT = {"summary": {"cost": 1.5}, "jobs": [{"name": "é"}], "notes": ["a note"], "failure": None}


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 180), st.integers(0, 3) | st.just(999), st.text('17a"[]{},:', max_size=3))
def test_a_damaged_run_counts_as_absent(tmp_path_factory, at, length, junk):
    journal = Journal(tmp_path_factory.getbasetemp() / "journal")
    journal.put("key", RESULT)
    assert journal.get("key") == RESULT
    path = journal.folder / "key.json"
    text = path.read_text()
    path.write_text(text[:at] + junk + text[at + length :])
    assert journal.get("key") in (None, RESULT)


def test_a_run_that_was_kept_without_a_checksum_is_used(tmp_path):
    (tmp_path / "key.json").write_text(json.dumps(RESULT))
    assert Journal(tmp_path).get("key") == RESULT
