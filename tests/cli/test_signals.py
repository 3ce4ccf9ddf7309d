"""Signals at awkward moments, and output that cannot be written."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

# Compiled modules such as NumPy's treat any exception during their import like this.
DURING_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")
sys.meta_path.insert(0, Finder())
"""


def fakecluster(*words, before="", **options):
    program = (
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell may ignore it
        f"{before}\nfrom fakecluster.__main__ import run\nrun()"
    )
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, **options}
    command = [sys.executable, "-c", program, *map(str, words)]
    ended = subprocess.run(command, text=True, timeout=90, check=False, **options)
    return ended.returncode, ended.stderr


@pytest.mark.parametrize(
    ("command", "module", "ending"),
    [
        ("check", "click", (-signal.SIGINT, "")),
        ("check", "ray._raylet", (130, "Interrupted.\n")),
        ("up", "ray._raylet", (0, "")),
    ],
)
def test_ctrl_c_during_an_import_ends_quietly(examples, temp_root, command, module, ending):
    before = DURING_IMPORT.format(module=module)
    assert fakecluster(command, examples / "cluster.yaml", before=before) == ending
    assert os.listdir(temp_root) == []


def test_ctrl_c_while_python_exits_is_quiet():
    before = "import atexit; atexit.register(signal.raise_signal, signal.SIGINT)"
    assert fakecluster("--version", before=before) == (-signal.SIGINT, "")


def test_a_signal_in_a_finalizer_of_a_module_that_a_script_imports_ends_the_run(examples, tmp_path):
    (tmp_path / "main.py").write_text("import endless")
    (tmp_path / "endless.py").write_text(
        "import signal\n"
        "class Doomed:\n"
        "    def __del__(self):\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "while True:\n"
        "    Doomed(), abs(0)\n"
    )
    code, said = fakecluster("run", examples / "cluster.yaml", tmp_path / "main.py")
    assert (code, said.splitlines()[-1], "Traceback" in said) == (143, "Interrupted.", False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_spoils_neither_help_nor_an_exit_code():
    with open("/dev/full", "w") as disk:
        assert fakecluster("--help", stdout=disk) == (1, "fakecluster: No space left on device\n")
        assert fakecluster("inspect", "absent.yaml", stderr=disk) == (2, None)


def test_a_command_runs_with_standard_output_closed(examples):
    ending = fakecluster("inspect", examples / "cluster.yaml", preexec_fn=lambda: os.close(1))
    assert ending == (0, "")


def test_an_interrupted_comparison_leaves_no_process_and_no_folder(
    examples, tmp_path, temp_root, eventually
):
    (tmp_path / "spin.py").write_text("open('started', 'w').close()\nwhile True: pass")
    words = ["compare", examples / "cluster.yaml", "--workload", "spin.py", "--keep", "kept"]
    with subprocess.Popen([sys.executable, "-m", "fakecluster", *words], cwd=tmp_path) as process:
        try:
            eventually((tmp_path / "started").exists)
            (child,) = psutil.Process(process.pid).children()
        finally:
            process.terminate()
    assert (process.returncode, child.is_running(), os.listdir(temp_root)) == (143, False, [])
