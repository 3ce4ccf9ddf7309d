"""The tables in which patches are declared."""

import importlib
import sys

import pytest

from fakecluster.sim.patching.table import BriefPatchTable, PatchTable
from fakecluster.sim.patching.undo import MissingTargets, Patches


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Release 2.1 of a package that sets its version only after it has imported its module."""
    (tmp_path / "late").mkdir()
    (tmp_path / "late/__init__.py").write_text("from late import part\n__version__ = '2.1'")
    (tmp_path / "late/part.py").write_text("old = new = 'theirs'")
    (tmp_path / "late-2.1.dist-info").mkdir()
    (tmp_path / "late-2.1.dist-info/METADATA").write_text("Name: late\nVersion: 2.1")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.import_module("late").part
    del sys.modules["late"], sys.modules["late.part"]


def test_a_patch_for_some_releases_is_made_while_its_package_is_imported(package):
    table = PatchTable()
    table.value("late.part:new", "ours", "It is for this release.", since=(2, 0))
    table.value("late.part:old", "ours", "It is not.", before=(2, 0))
    with Patches() as patches:
        table.apply(patches)
        assert (package().new, package().old) == ("ours", "theirs")
    assert package().new == "theirs"


def test_a_brief_patch_holds_in_its_block_and_is_checked_beforehand(package, monkeypatch):
    monkeypatch.setattr(BriefPatchTable, "CHECKS", PatchTable())
    table, part = BriefPatchTable(), package()
    table.value("late.part:new", "ours", "It is brief.")
    with Patches() as patches:
        table.CHECKS.apply(patches)
        with table.applied():
            assert part.new == "ours"
        assert part.new == "theirs"
        del part.new
        with pytest.raises(MissingTargets, match=r"late\.part\.new .* late 2\.1 has no such"):
            table.CHECKS.apply(patches)
