import json

import pytest
from click.testing import CliRunner

from fakecluster.cli.main import main


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture
def steps_json(cli):
    def read(path, *options):
        result = cli("steps", path, "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return read
