import io
import json
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.documents import Checker, parse_document, parse_documents
from fakecluster.formats.source import Source, decode_source, read_source

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def parse(text):
    return parse_document(Source("f", text))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, line_end):
    data = f"a: café{line_end}b: 2{line_end}".encode(encoding)
    assert decode_source("f", data).text == "a: café\nb: 2\n"


@pytest.mark.parametrize("name", ["→0", "€", "🚀", "训练", "°C"])
def test_a_short_file_in_utf8_is_never_taken_for_another_encoding(name):
    text = f"name,duration\n{name},838\n"
    assert decode_source("f", text.encode()).text == text


def test_a_whole_number_may_have_any_number_of_leading_zeros():
    assert Checker().count(parse(f'a: "{7:05000}"')["a"], None) == 7


def test_a_dash_reads_standard_input_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a: 1")))
    assert read_source("-") == Source("<stdin>", "a: 1")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x" * 11)))
    with pytest.raises(InputError, match="limit of 10 bytes"):
        read_source("-", max_bytes=10)


def test_what_is_no_text_file_is_refused(tmp_path):
    (tmp_path / "binary").write_bytes(b"\x7fELF\x02\x01")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30)
    causes = {"missing": "no such file", ".": "folder", "binary": "binary", "huge": "64 MiB"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_source(tmp_path / name)


def test_values_know_their_place_and_path():
    value = parse("jobs:\n- name: a\n  cpus:   2\n")["jobs"].data[0]["cpus"]
    assert (value.line, value.column, value.key_place, value.path) == (
        3,
        11,
        (3, 3),
        "jobs[0].cpus",
    )


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}"
    assert parse(text)["c"].plain() == {"x": 1, "y": 3, "z": 2}


def test_numbers_may_be_quoted_and_names_stay_as_written():
    check, root = Checker(), parse('{a: "4", b: 1e3, c: 007, d: no, e: 2.10}')
    assert [check.count(root[key], None) for key in "ab"] == [4, 1000]
    assert [check.text(root[key], None) for key in "cde"] == ["007", "no", "2.10"]
    check.finish()


@pytest.mark.parametrize("text", ["-1", "1.5", ".nan", "'inf'", "true", "[]", "9" * 5000])
def test_a_count_is_a_whole_number_of_zero_or_more(text):
    check = Checker()
    assert check.count(parse(f"a: {text}")["a"], "default") == "default"
    assert check.problems[0].remedy == "Write a whole number of 0 or more."


def test_an_unknown_key_gets_a_suggestion():
    check = Checker()
    check.mapping(parse("name: a\ncpsu: 1"), known=("name", "cpus"))
    assert str(check.problems[0]) == 'f:2:1: unknown key "cpsu".\n  Did you mean "cpus"?'


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40)
)
ALIAS_CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", 'f:3:1: duplicate key "a", first given on line 1'),
        ('{"a": 1, "a": 1}', 'f:1:10: duplicate key "a"'),
        (ALIAS_BOMB, "limit of 5,000,000 values"),
        (MERGE_BOMB, "limit of 5,000,000 values"),
        (ALIAS_CHAIN, "limit of 100 levels"),
        ("[" * 10_000 + "]" * 10_000, "limit of 100 levels"),
        ("- " * 10_000, "limit of 100 levels"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: !!python/object/apply:os.getcwd []", "nothing here is executed"),
        ("a:\n\tb: 1", "not tabs"),
        ("a: 1\nb:\xa02\nc: 3", "no-break spaces"),
        ("```yaml\na: 1\n```", "code fence"),
        ("a: 1\n---\na: 2", "f:3:1: a second document"),
        ("# nothing\n", "empty"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_documents_are_refused_with_their_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_messages_hold_nothing_that_a_terminal_would_obey():
    check = Checker()
    check.number(parse(r'"\e[2J": "\e[31m"')["\x1b[2J"], 0)
    assert r'\u001b[2J is "\u001b[31m"' in str(check.problems[0])


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | st.text()) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=8,
)


@SEEDED
@given(DATA, st.sampled_from([None, 2, "\t"]))
def test_json_and_yaml_read_as_the_standard_libraries_read_them(data, indent):
    document = {"data": data, "<<": 1}
    assert parse(json.dumps(document, indent=indent)).plain() == document
    assert parse(yaml.safe_dump(document, default_style='"')).plain() == document


@SEEDED
@given(st.binary() | st.text(":-[]{}&*!<|>?'\"#\n\t a1,").map(str.encode))
def test_any_bytes_give_documents_or_an_input_error(data):
    try:
        documents = parse_documents(decode_source("f", data))
    except InputError as error:
        assert str(error).startswith("f:")
    else:
        assert all(document.line for document in documents)
