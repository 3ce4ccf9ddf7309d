"""Nothing of a replica runs once its cluster has ended."""

import gc
import warnings

import pytest

from fakecluster import FakeCluster, Pool

serve = pytest.importorskip("ray.serve", exc_type=ImportError)
fastapi = pytest.importorskip("fastapi")


@pytest.mark.parametrize("shuts_down", [True, False])
def test_an_ingress_leaves_no_coroutine_to_the_garbage_collector(shuts_down):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with FakeCluster([Pool("cpu", cpus=2)]):

            @serve.deployment
            @serve.ingress(fastapi.FastAPI())
            class Site:
                pass

            serve.run(Site.bind())
            if shuts_down:
                serve.shutdown()
        gc.collect()
    assert [each.message for each in caught if "never awaited" in str(each.message)] == []
