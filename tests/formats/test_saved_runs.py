"""A run that an earlier release saved opens whole. Never write these files again.

Each folder has a `fakecluster run --save` of the last commit that wrote its version (9527431 and
b17d5d5) or the first (version 3), and what that commit's `fakecluster status` printed for it.
"""

import dataclasses
import json
import pathlib

import pytest

from fakecluster.formats.run_file import read_run, run_file_text
from fakecluster.record.run import VERSION

SAVED = pathlib.Path(__file__).with_name("saved_runs")
FOLDERS = [SAVED / f"version_{number}" for number in range(1, VERSION + 1)]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def leaves(data, path=()):
    if not isinstance(data, dict | list | tuple):
        return {(path, data)}
    entries = data.items() if isinstance(data, dict) else enumerate(data)
    return {leaf for key, value in entries for leaf in leaves(value, (*path, key))}


def test_no_value_is_lost(folder):
    saved = json.loads((folder / "run.json").read_text())
    record = read_run(folder / "run.json")
    assert f"version_{saved.pop('version')}" == folder.name
    # A long list stands in a file either whole, or as an edit of the one before.
    whole, as_edits = dataclasses.asdict(record), json.loads(run_file_text(record))
    assert leaves(saved) - leaves(whole) - leaves(as_edits) == set()


def test_the_status_is_what_its_own_release_printed(cli, folder):
    for options, printed in json.loads((folder / "status.json").read_text()).items():
        assert cli("status", folder / "run.json", *options.split()).stdout == printed
