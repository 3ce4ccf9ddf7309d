"""Runs every example in the README and the docs, page by page, in a scratch folder.

A `python` block is a program or a pytest file. A block that starts with `# file: NAME` is saved
for later blocks. In a `console` block each `$ ` line is run, and must exit with 0, or with N if it
ends in `# exits N`. Each line under it must be a line of its output, but for spaces and for what
`...` stands for. `sh` blocks are for what cannot run here: installs, servers and real Ray.
"""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if re.search("```(python|console)", page.read_text())]


def run(command, folder, expected_code=0):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == expected_code, f"$ {command}\n{result.stdout}{result.stderr}"
    return result.stdout


def missing_lines(shown, output):
    """The lines that a page shows, and that the command has not printed."""
    printed = [" ".join(line.split()) for line in output.splitlines()]

    def is_printed(line):
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        return any(re.fullmatch(pattern, each) for each in printed)

    return [line for line in shown.splitlines() if line.strip() and not is_printed(line)]


def test_a_figure_that_a_page_misquotes_is_found():
    shown = "Cost   $1.20\n\nWait  ... 5s\nNodes 3"
    assert missing_lines(shown, "Cost $1.20\nWait 1s / 5s\nNodes 30\n") == ["Nodes 3"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    text = page.read_text()
    if "gymnasium" in text:
        pytest.importorskip("gymnasium")
    if "import serve" in text:
        pytest.importorskip("ray.serve", exc_type=ImportError)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    test_files = []
    for number, (language, body) in enumerate(BLOCK.findall(text)):
        if named := re.match(r"# file: (\S+)\n", body):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(body[named.end() :])
        elif language == "python" and "def test_" in body:
            test_files.append(f"test_block_{number}.py")
            (tmp_path / test_files[-1]).write_text(body)
        elif language == "python":
            (tmp_path / f"block_{number}.py").write_text(body)
            run(f"python block_{number}.py", tmp_path)
        elif language == "console":
            for step in re.split(r"^\$ ", body.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                code = re.search(r"# exits (\d+)$", command)
                output = run(command, tmp_path, int(code[1]) if code else 0)
                assert missing_lines(shown, output) == [], output
    if test_files:
        run(f"pytest -q {' '.join(test_files)}", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", BLOCK.sub("", page.read_text()))
    broken = [
        (target, anchor)
        for target, anchor in links
        if not (path := page.parent / (target or page.name)).exists()
        or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.actionlint
def test_the_job_for_pull_requests_passes_actionlint():
    blocks = BLOCK.findall((ROOT / "docs" / "check.md").read_text())
    [job] = (body for _, body in blocks if body.startswith("# file: .github/"))
    result = subprocess.run(["actionlint", "-"], input=job, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
