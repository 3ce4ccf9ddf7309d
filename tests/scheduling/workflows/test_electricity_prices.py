import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.source import Source
from fakecluster.scheduling.workflows.electricity import (
    parse_electricity_prices,
    read_electricity_prices,
)

ROWS = [f"{hour},0.{hour + 10},-0.05" for hour in range(24)]
CLEAN = "\n".join(["hour,east,west", *ROWS])
PRICES = {"east": [(hour + 10) / 100 for hour in range(24)], "west": [-0.05] * 24}


def parse(text):
    return parse_electricity_prices(Source("prices.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "Day-ahead prices\n\n" + CLEAN.replace("hour", "Hour") + "\n,,\n",
        "\n".join(["hour,east,west", *reversed(ROWS)]),
        "\n".join(["hour,east,west", *(row.replace(",", ":00,$", 1) for row in ROWS)]),
        "\n".join([",hour,east,west", *(f"7,{row}" for row in ROWS)]),
        CLEAN.replace("west", "west,notes").replace("-0.05", "-0.05,windy", 1),
    ],
    ids=["clean", "decimal-commas", "title", "reversed", "formatted", "index-column", "notes"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert parse(text) == PRICES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.rsplit("\n", 1)[0], "prices.csv:1: there is no row for hour 23."),
        (CLEAN.replace("\n0,", "\n24,"), "there is no row for hour 0."),
        (CLEAN.replace("\n5,", "\n4,"), "prices.csv:7:1: hour 4 is given twice."),
        (CLEAN.replace("0.12", "nan"), "prices.csv:4:2: east"),
        (CLEAN.replace("west", "East"), 'prices.csv:1:3: the centre "East"'),
        ("hour\n0\n", "there are no centres."),
        ("", 'no column "hour".'),
    ],
)
def test_a_bad_file_names_its_cause(text, message):
    with pytest.raises(InputError) as caught:
        parse(text)

    assert message in str(caught.value)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text('019,;.-e"\n :x', max_size=4))
def test_any_damage_gives_whole_days_or_an_input_error(position, length, junk):
    try:
        prices = parse(CLEAN[:position] + junk + CLEAN[position + length :])
    except InputError as error:
        assert all(problem.source == "prices.csv" for problem in error.problems)
    else:
        assert {len(row) for row in prices.values()} == {24}


@pytest.mark.shared
def test_the_outside_price_table_loads(shared):
    prices = read_electricity_prices(shared / "specs" / "electricity-prices.csv")

    assert [row[12] for row in prices.values()] == [0.22, 0.14, 0.09, 0.19]
