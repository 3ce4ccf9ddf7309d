import subprocess
import sys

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
