import contextlib
import json
import sqlite3

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.step_traces.folder import SUBFOLDER, read_trace, trace_files
from fakecluster.record.step_trace import Operation, StepRank, StepTime, StepTrace, Transfer
from fakecluster.steps.report import as_json, as_text
from fakecluster.steps.slow_ranks_and_links import diagnose

CSV, JSON, DB = "cluster_step_trace_time.csv", "cluster_communication.json", "cluster_analysis.db"
HEADER = "Step,Type,Index,Computing,Communication(Not Overlapped),Free\n"
quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def operation(step, rank, name="allReduce", group="(0, 1)", group_id="7"):
    return Operation(
        step=step,
        rank=rank,
        group=group,
        group_id=group_id,
        name=name,
        start_us=1000.0,
        elapsed_ms=9.5,
        transfers={"RDMA": Transfer(30, 2 + rank), "SDMA": Transfer()},
    )


TRACE = StepTrace(
    {StepRank(step, rank): StepTime(70.25, 20, 10) for step in (-1, 4) for rank in (0, 1)},
    ((0,), (1,)),
    tuple(
        operation(step, rank, name, group)
        for step in (-1, 4)
        for name, group in (("allReduce", "(0, 1)"), ("hcom_send__1", "p2p"))
        for rank in (0, 1)
    ),
)


def written(folder, sqlite=False):
    (folder / SUBFOLDER).mkdir(parents=True, exist_ok=True)
    for path, content in trace_files(TRACE, sqlite=sqlite).items():
        (folder / path).write_bytes(content if sqlite else content.encode())
    return folder / SUBFOLDER


def database(folder, script):
    path = written(folder, sqlite=True) / DB
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def from_csv(folder, text):
    (folder / CSV).write_text(text)
    return read_trace(folder).trace


def refusal(path):
    with pytest.raises(InputError) as caught:
        read_trace(path)
    return str(caught.value)


@pytest.mark.parametrize("sqlite", [False, True])
def test_a_written_trace_reads_back_from_its_folder_or_the_one_above(tmp_path, sqlite):
    folder = written(tmp_path / "a #1?", sqlite)
    assert read_trace(folder).trace == read_trace(folder.parent).trace == TRACE
    assert len(list(folder.iterdir())) == (1 if sqlite else 2)


def test_repeated_rows_add_up_and_stages_are_sorted_and_kept_once(tmp_path):
    rows = '1,rank,0,1,2,3\n1,rank,0,10,20,30\n,rank,1,1,1,1\n1,stage,"(3, 2)",0,0,0\n'
    trace = from_csv(tmp_path, HEADER + rows + '1,stage,"100,101",0,0,0\n2,stage,"(2,3)",0,0,0\n')
    assert trace.times == {(-1, 1): (1, 1, 1), (1, 0): (11, 22, 33)}
    assert trace.stages == ((2, 3), (100, 101))


def test_repeated_rows_add_up_in_a_database_too(tmp_path):
    path = database(
        tmp_path,
        "INSERT INTO ClusterStepTraceTime SELECT * FROM ClusterStepTraceTime;"
        "UPDATE ClusterStepTraceTime SET step = NULL WHERE rowid = 1",
    )
    trace = read_trace(path).trace
    assert trace.times == dict.fromkeys(TRACE.times, (140.5, 40, 20))
    assert trace.stages == TRACE.stages


def test_a_spreadsheets_copy_reads_like_the_original(tmp_path):
    saved = (
        "\ufeffMy run\r\n" + HEADER.upper().replace(",", ";") + "4.0;Rank;0;70,25;20;10\r\n;;\r\n"
    )
    assert from_csv(tmp_path, saved).times == {(4, 0): (70.25, 20, 10)}


def test_summaries_in_json_are_not_counted(tmp_path):
    path = written(tmp_path) / JSON
    document = json.loads(path.read_text())
    step = document["(0, 1)"]["step4"]
    step["Total Op Info"] = step["Total Op Info@7"] = step["allReduce@7"]
    path.write_text(json.dumps(document))
    assert read_trace(tmp_path).trace == TRACE


def test_summaries_and_rows_per_packet_size_in_a_database_are_not_counted(tmp_path):
    table = "ClusterCommunicationBandwidth"
    path = database(
        tmp_path,
        f"INSERT INTO {table} SELECT * FROM {table}; INSERT INTO {table} SELECT * FROM {table};"
        f"UPDATE {table} SET hccl_op_name = 'Total Op Info', package_size = 1 WHERE rowid > 16",
    )
    assert read_trace(path).trace == TRACE


def test_a_group_that_the_database_does_not_map_is_the_ranks_seen_in_it(tmp_path):
    path = database(tmp_path, "DROP TABLE CommunicationGroupMapping")
    assert {one.group for one in read_trace(path).trace.operations} == {"(0, 1)"}


def test_every_bad_cell_is_named_with_its_place(tmp_path):
    rows = "x,rank,0,1,2,3\n1,rank,0,nan,-5,\n1,node,0,1,2,3\n1,stage,(0,1,2,3\n"
    (tmp_path / CSV).write_text(HEADER + rows)
    with pytest.raises(InputError) as caught:
        read_trace(tmp_path)
    places = [(problem.line, problem.column) for problem in caught.value.problems]
    assert places == [(2, 1), (3, 4), (3, 5), (3, 6), (4, 2), (5, 3)]


@pytest.mark.parametrize("name", [CSV, JSON, DB])
@pytest.mark.parametrize("share_kept", [0, 0.6, 0.9])
def test_a_truncated_file_says_so(tmp_path, name, share_kept):
    path = written(tmp_path, sqlite=name == DB) / name
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share_kept)])
    message = refusal(tmp_path)
    assert name in message
    assert ("cut short" if share_kept else "empty") in message


def test_a_table_cut_at_the_end_of_a_row_is_noted(tmp_path):
    path = written(tmp_path) / CSV
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:6]))
    assert read_trace(tmp_path).notes == ["Rank 1 has no times for step 4. Is the trace cut short?"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[]", "the document: it is not a JSON object"),
        ('{"all": {}}', ':1:2: all: "all" is not a list of ranks'),
        ('{"p2p": {"step1": {"a": {\n"zero": {}}}}}', ':2:1: p2p > step1 > a > zero: "zero" is'),
        ('{"p2p": {"step": {"a": {"0": {}}}}}', "Communication Time Info: it is missing"),
        ('{"p2p": {}, "p2p": {}}', 'the key "p2p" is given twice'),
        ('{"p2p": {oops}}', ":1:10: this is not valid JSON"),
        ("[" * 200_000, "nesting"),
    ],
    ids=range(7),
)
def test_malformed_json_names_its_cause(tmp_path, text, said):
    (tmp_path / JSON).write_text(text)
    assert said in refusal(tmp_path)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("UPDATE ClusterStepTraceTime SET free = 'x' WHERE rowid = 2", 'row 2, free: "x" is not'),
        ("ALTER TABLE ClusterStepTraceTime RENAME free TO idle", "has no column free"),
        ("UPDATE ClusterCommunicationBandwidth SET transit_size = NULL", "transit_size: nothing"),
    ],
)
def test_a_malformed_database_names_its_cause(tmp_path, script, said):
    assert said in refusal(database(tmp_path, script))


def test_what_is_no_trace_is_refused_with_what_was_expected(tmp_path):
    assert "no such folder" in refusal(tmp_path / "absent")
    assert CSV in refusal(tmp_path)
    (tmp_path / DB).write_text("Step,Type")
    assert "not an SQLite database" in refusal(tmp_path)


def test_either_text_file_is_read_alone_with_a_note(tmp_path):
    folder = written(tmp_path)
    assert "no slow link can be found" in read_trace(folder / CSV).notes[0]
    assert "no slow rank can be found" in read_trace(folder / JSON).notes[0]
    assert "No slow rank" not in as_text(diagnose(read_trace(folder / JSON).trace))


@pytest.mark.parametrize("name", [CSV, JSON, DB])
@quick
@given(data=st.data())
def test_any_damage_gives_a_result_or_an_input_error(tmp_path, name, data):
    path = tmp_path / name
    files = trace_files(TRACE, sqlite=name == DB)
    original = next(content for file, content in files.items() if file.name == name)
    content = bytearray(original if name == DB else original.encode())
    used = [at for at, byte in enumerate(content) if byte]
    pieces = st.sampled_from([b'"', b",", b"-", b"1e999", b"{", b"[]", b"\n", b"0", b"null"])
    for _ in range(data.draw(st.integers(1, 3))):
        at, piece = data.draw(st.sampled_from(used)), data.draw(pieces | st.binary(max_size=3))
        content[at : at + len(piece)] = piece
    path.write_bytes(content)
    try:
        diagnosis = diagnose(read_trace(path).trace)
    except InputError as error:
        assert all(problem.source == str(path) for problem in error.problems)
    else:
        assert json.dumps(as_json(diagnosis), allow_nan=False)
        assert as_text(diagnosis).startswith("Ranks")
