import contextlib
import json
import socket
import threading

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from fakecluster.tools.live import directory
from fakecluster.tools.live.control import ControlPort

JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)
REQUESTS = JSON | st.fixed_dictionaries({"action": JSON, "arguments": JSON | st.just({})})


@pytest.fixture
def entry(temp_root):
    with directory.new_entry(None, "cluster") as entry:
        entry.publish()
        yield entry


@pytest.fixture
def port(entry):
    with contextlib.closing(ControlPort(entry)) as port:
        yield port


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [(ValueError("no such"), 2, "cluster: no such"), (TypeError("bug"), 1, "own: TypeError: bug")],
)
def test_a_clusters_own_error_is_not_blamed_on_the_input(cli, port, error, code, said):
    def answer(action):
        raise error

    server = threading.Thread(target=port.serve_one, args=(answer, 60))
    server.start()
    assert said in cli("inject", "--heal", exits=code).stderr
    server.join()


def test_a_request_past_the_limit_is_refused_before_it_is_sent(cli, entry):
    assert "limit of 1 MiB" in cli("inject", "stockout", "reason=" + "x" * 2**20, exits=2).stderr


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.binary() | REQUESTS.map(lambda request: json.dumps(request).encode()))
@example(b"[" * 5000)
def test_any_request_gets_an_answer(entry, port, text):
    with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as stream:
        line.connect(entry.socket_path)
        line.sendall(text + b"\n")
        port.serve_one(lambda action: {"text": "done"}, 60)
        assert list(json.loads(stream.readline())) in (["text"], ["problems"], ["failure"])
