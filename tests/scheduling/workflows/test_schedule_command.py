import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.cli.main import main
from fakecluster.errors import InputError
from fakecluster.formats.source import Source
from fakecluster.scheduling.workflows.learned import FEATURES, SHIPPED_WEIGHTS, parse_policy

SHORT = ("--duration", "3h", "--seeds", "2")
WEIGHTS = SHIPPED_WEIGHTS.read_text()


def schedule(*arguments):
    return CliRunner().invoke(main, ["schedule", *map(str, arguments)], catch_exceptions=False)


def rows_of(*arguments):
    output = schedule(*arguments, "--json").output
    return {row["policy"]: row for row in json.loads(output.splitlines()[-1])["policies"]}


def price_file(folder, name, price):
    path = folder / "prices.csv"
    path.write_text("\n".join([f"hour,{name}", *(f"{hour},{price}" for hour in range(24))]))
    return path


def workflow_file(folder, runtime_s):
    path = folder / "flow.json"
    path.write_text(json.dumps({"workflow": {"tasks": [{"name": "a", "runtime": runtime_s}]}}))
    return path


def test_it_needs_no_arguments_and_no_extras_and_learning_pays_on_unseen_seeds():
    program = (
        "import sys; sys.modules.update(numpy=None, gymnasium=None, wfcommons=None);"
        "import atexit, os; atexit.register(lambda: 'ray' in sys.modules and os._exit(1));"
        "from fakecluster.cli.main import main; main(['schedule', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    result = json.loads(done.stdout)
    rows = {row["policy"]: row for row in result["policies"]}

    assert list(rows) == ["random", "earliest-finish", "heft", "cheapest-on-time", "learned"]
    assert result["seeds"] == [0, 1, 2, 3, 4]
    # By what it was trained for: the cost, and 25 cents for each missed deadline.
    loss = {name: row["cost_usd"] + 0.25 * row["missed_deadlines"] for name, row in rows.items()}
    assert min(loss, key=loss.get) == "learned"
    assert rows["learned"]["beaten_by"] == []
    assert "learned" in rows["random"]["beaten_by"]
    assert rows["random"]["missed_deadlines"] > 5 * rows["earliest-finish"]["missed_deadlines"]


def test_the_table_shows_cost_and_misses_and_repeats():
    output = schedule(*SHORT, "--policy", "HEFT,random").output

    assert output == schedule(*SHORT, "--policy", "heft", "--policy", "random").output
    assert output.splitlines()[2].split()[:4] == ["Policy", "Cost", "Missed", "deadlines"]
    assert output.splitlines()[3].split()[0] == "heft"
    assert "learned" not in output


def test_files_and_vms_give_plain_arithmetic(tmp_path):
    flow, prices = workflow_file(tmp_path, 7200), price_file(tmp_path, "only", 0.25)

    for row in rows_of(flow, "--prices", prices, "--vm", "2:3", *SHORT).values():
        for run in row["runs"]:
            assert run["energy_kwh"] == {"only": 3 * run["workflows"]}
            assert run["cost_usd"] == pytest.approx(0.75 * run["workflows"])
            assert run["workflows"]


def test_deadlines_that_the_slot_makes_hopeless_get_a_note(tmp_path):
    flow = workflow_file(tmp_path, 0.01)

    assert "No policy could meet" in schedule(flow, *SHORT).output
    assert "No policy could meet" not in schedule(flow, *SHORT, "--slot", "0").output
    assert "No workflow arrived" in schedule("--duration", "0").output


def test_own_weights_replace_the_shipped_ones(tmp_path):
    document = json.loads(WEIGHTS)
    document["weights"] = {name: float(name == "delay") for name in FEATURES}
    (tmp_path / "weights.json").write_text(json.dumps(document))

    rows = rows_of(*SHORT, "--weights", tmp_path / "weights.json")

    assert rows["learned"]["runs"] == rows["earliest-finish"]["runs"]


def test_the_report_keeps_a_centres_name_as_text(tmp_path):
    prices, page = price_file(tmp_path, "</script><b>x", 0.1), tmp_path / "page.html"

    assert schedule(*SHORT, "--prices", prices, "--report", page).exit_code == 0
    assert "cheapest-on-time" in page.read_text()
    assert "<b>x" not in page.read_text()


def test_the_report_never_replaces_an_input(tmp_path):
    prices = price_file(tmp_path, "only", 0.1)

    assert schedule("--prices", prices, "--report", prices).exit_code == 2
    assert prices.read_text().startswith("hour,only")


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        ("--policy helf", ['Did you mean "heft"?']),
        ("--seed 999999", ['--seeds: "learned" was trained on seeds 1000000']),
        ("--vm 0:1", ["speed is 0.0"]),
        ("--vm fast", ["not of the form 2:0.5"]),
        ("--slot soon", ["not a duration"]),
        ("--recipe blast --rho nan", ["--recipe: there is no 'blast'", "--rho: nan"]),
        ("--duration 3650d", ["the limit is 1,000,000"]),
        ("a.json --prices b.csv --weights c.json", ["a.json: ", "b.csv: ", "c.json: "]),
    ],
)
def test_bad_input_exits_with_2_and_names_every_cause(arguments, messages):
    result = schedule(*arguments.split())

    assert result.exit_code == 2
    assert [message for message in messages if message not in result.output] == []


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.integers(0, len(WEIGHTS)), st.integers(0, 20), st.text('19e-.,:"{}[] ', max_size=4))
def test_any_damage_to_weights_gives_a_policy_or_an_input_error(position, length, junk):
    text = WEIGHTS[:position] + junk + WEIGHTS[position + length :]
    try:
        policy = parse_policy(Source("weights.json", text))
    except InputError as error:
        assert all(problem.line for problem in error.problems)
    else:
        assert len(policy.weights) == len(FEATURES)
