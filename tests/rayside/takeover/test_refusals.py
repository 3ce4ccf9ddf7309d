import os
import signal

import pytest
import ray

from fakecluster.errors import NotSimulated
from fakecluster.rayside.versions import release

pytestmark = pytest.mark.usefixtures("local_ray")


def test_logs_and_runtime_envs_are_refused():
    from ray.util import state

    with pytest.raises(NotSimulated, match="logs"):
        state.list_logs(node_id=ray.get_runtime_context().get_node_id())
    with pytest.raises(NotSimulated, match="runtime_envs"):
        state.list_runtime_envs()


def test_a_signal_that_would_not_end_a_worker_is_refused():
    pid = ray.get(ray.remote(lambda: os.getpid()).remote())
    with pytest.raises(NotSimulated, match="SIGTSTP"):
        os.kill(pid, signal.SIGTSTP)


def test_a_compiled_graph_is_refused():
    with pytest.raises(NotSimulated, match="compiled graph"):
        ray.remote(lambda: None).bind().experimental_compile()


@pytest.mark.skipif(release() >= (2, 55), reason="newer releases refuse it themselves")
@pytest.mark.filterwarnings("ignore:`local_mode` is an experimental")
def test_local_mode_is_refused():
    ray.shutdown()
    with pytest.raises(NotSimulated, match="local_mode"):
        ray.init(local_mode=True)
    assert not ray.is_initialized()
    assert ray.get(ray.remote(lambda: 7).remote()) == 7


def test_no_client_dials_the_simulated_address():
    grpc = pytest.importorskip("grpc")
    from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

    address = ray.get_runtime_context().gcs_address
    stub = gcs_service_pb2_grpc.JobInfoGcsServiceStub(grpc.insecure_channel(address))
    with pytest.raises(NotSimulated, match="JobInfoGcsService/AddJob"):
        stub.AddJob(gcs_service_pb2.AddJobRequest())
    with pytest.raises(NotSimulated, match="InnerGcsClient"):
        ray._raylet.InnerGcsClient.standalone(address, None, 1000)
    with pytest.raises(NotSimulated, match="Ray Client"):
        ray.util.connect(address)
