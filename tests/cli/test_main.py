import os
import signal
import subprocess
import sys
import tempfile

import pytest
from click.testing import CliRunner

from fakecluster.cli.main import COMMANDS, main


def test_help_for_every_command_imports_no_ray():
    program = """if True:
        import sys
        from fakecluster.cli.main import COMMANDS, main
        for words in [[], *([name] for name in COMMANDS)]:
            main([*words, "--help"], standalone_mode=False)
        assert "ray" not in sys.modules
    """
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.count("Usage:") == 1 + len(COMMANDS)


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_the_demo_scales_up_cancels_and_scales_to_zero(autoscaler):
    result = CliRunner().invoke(main, ["demo", "--autoscaler", autoscaler], catch_exceptions=False)
    assert "Pending Demands" in result.output
    assert 'autoscaler_active_nodes{NodeType="gpu"} 1' in result.output
    assert ("TaskUnschedulableError" in result.output) == (autoscaler == "v2")
    assert result.output.count("node terminated") == 2


def test_a_closed_pipe_or_a_full_disk_gives_no_traceback():
    command = [sys.executable, "-m", "fakecluster", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as closed:
        closed.stdout.close()
        assert (closed.stderr.read(), closed.wait()) == (b"", 141)
    if sys.platform == "linux":
        with open("/dev/full", "w") as disk:
            full = subprocess.run(command, stdout=disk, stderr=subprocess.PIPE, text=True)
        assert (full.stderr, full.returncode) == ("fakecluster: No space left on device\n", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_busy_task_leaves_no_file_behind(tmp_path, pytestconfig, number):
    (tmp_path / "spin.py").write_text(
        "import ray\n"
        "def spin():\n"
        "    print('spinning', flush=True)\n"
        "    while True: pass\n"
        "ray.get(ray.remote(spin).remote())\n"
    )
    cluster = pytestconfig.rootpath / "examples" / "cluster.yaml"
    command = [sys.executable, "-m", "fakecluster", "run", cluster, "spin.py", "--save", "run.json"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command,
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(
                signal.SIGINT, signal.SIG_DFL
            ),  # a shell may ignore it
        ) as child,
    ):
        next(line for line in child.stdout if "spinning" in line)
        child.send_signal(number)
        assert "Traceback" not in child.stdout.read()
        assert child.wait() == 128 + number
        assert os.listdir(scratch) + os.listdir(tmp_path) == ["spin.py"]
