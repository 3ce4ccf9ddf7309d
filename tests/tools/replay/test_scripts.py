"""A script is run as it stands: its `ray.init` is obeyed, or the run fails."""

import json
import subprocess
import sys
import textwrap

import pytest

NAPS = "ray.get([ray.remote(lambda: time.sleep(100)).remote() for _ in range(4)])\n"


@pytest.fixture
def script(cli, folder):
    """Runs a script, after `import ray, time`, and gives the JSON."""

    def run(text, *words, exits=0):
        (folder / "main.py").write_text(f"import ray, time\n{textwrap.dedent(text)}")
        return json.loads(cli("run", *words, "main.py", "--json", exits=exits).stdout)

    return run


def test_with_no_cluster_named_init_describes_the_node(script):
    summary = script("""
        ray.init(
            num_cpus=2, num_gpus=1, resources={"licence": 3}, labels={"zone": "a"},
            object_store_memory=10**8, _memory=10**9, _node_name="laptop",
        )
        [node] = ray.nodes()
        wanted = {"CPU": 2, "GPU": 1, "licence": 3, "object_store_memory": 10**8, "memory": 10**9}
        assert wanted.items() <= node["Resources"].items()
        assert (node["Labels"]["zone"], node["NodeName"]) == ("a", "laptop")
    """)
    assert "the only node has CPU=2,GPU=1" in summary["notes"][0]


def test_that_node_is_the_whole_cluster(script):
    assert script(f"ray.init(num_cpus=2)\n{NAPS}")["makespan_s"] == pytest.approx(200, abs=0.1)
    too_large = "ray.init(num_cpus=2)\nray.get(ray.remote(num_cpus=4)(lambda: 1).remote())"
    assert script(too_large, exits=1)["failure"].startswith("main.py:3: ")


@pytest.mark.parametrize(
    ("init", "options"), [("", []), ("num_cpus=2", ["--set", "gpu.max_workers=1"])]
)
def test_the_default_pools_serve_a_bare_init_or_options_about_them(script, init, options):
    text = f"ray.init({init})\nray.get(ray.remote(num_gpus=1)(lambda: 1).remote())"
    assert [job["pool"] for job in script(text, *options)["jobs"]] == ["gpu"]


def test_each_init_starts_a_new_cluster_and_the_figures_cover_them_all(script, cli):
    text = f"""
        ray.init(num_cpus=1)
        ray.experimental.internal_kv._internal_kv_put("left", "over")
        {NAPS}
        ray.shutdown()
        time.sleep(49.5)
        ray.init()
        assert not ray.experimental.internal_kv._internal_kv_exists("left")
        {NAPS}
    """
    summary = script(text, "--save", "run.json", "--report", "run.html")
    assert summary["makespan_s"] == pytest.approx(550, abs=0.1)
    assert [job["node"] for job in summary["jobs"]] == ["head"] * 4 + ["head#2"] * 4
    assert "1.0/1.0 CPU" in cli("status", "run.json", "--at", "50s").stdout
    assert "4.0/4.0 CPU" in cli("status", "run.json", "--at", "500s").stdout


OWN_CLUSTER = """
    from ray.cluster_utils import Cluster
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0})
    cluster.add_node(num_cpus=1)
    ray.init(address=cluster.address)
    ray.get(ray.remote(lambda: time.sleep(10)).remote())
"""


def test_a_script_may_build_its_own_cluster_unless_one_is_named(script, write_cluster):
    assert [job["pool"] for job in script(OWN_CLUSTER)["jobs"]] == ["worker"]
    assert "a cluster of its own" in script(OWN_CLUSTER, write_cluster(), exits=1)["failure"]


def test_wrong_arguments_get_rays_own_errors(script):
    assert "whole numbers" in script("ray.init(resources={'a': 0.5})", exits=1)["failure"]
    assert "must not be provided" in script("ray.init('auto', num_cpus=1)", exits=1)["failure"]


@pytest.mark.parametrize(
    "argument",
    ["num_cpus=2", "resources={'a': 1}", "labels={'a': 'b'}", "address='local'", "_memory=5"],
)
@pytest.mark.parametrize("cluster", [["cluster.yaml"], ["--pool", "cpu:CPU=4"]])
def test_beside_a_named_cluster_another_head_is_an_error(script, write_cluster, argument, cluster):
    write_cluster()
    failure = script(f"ray.init(num_gpus=0, {argument})", *cluster, exits=1)["failure"]
    assert failure.startswith(f"main.py:2: ray.init({argument}) cannot be obeyed")


def test_asking_for_what_the_head_has_is_no_error(script):
    text = f"ray.init(num_cpus=4)\nray.init(num_cpus=1, ignore_reinit_error=True)\n{NAPS}"
    assert script(text, "--pool", "head:CPU=4")["finished_jobs"] == 4


def test_a_script_ends_after_its_threads_and_exit_hooks(script):
    summary = script("""
        import atexit, threading

        def work(name, after_s=0):
            time.sleep(after_s)
            ray.get(ray.remote(lambda: None).options(name=name).remote())

        def never():
            work("never")

        ray.init()
        atexit.register(work, "hook")
        atexit.register(never)
        atexit.unregister(never)
        threading.Thread(target=work, args=("thread", 10)).start()
        threading.Thread(target=work, args=("daemon", 1000), daemon=True).start()
    """)
    assert [job["name"] for job in summary["jobs"]] == ["thread", "hook"]


def test_a_script_that_leaves_serve_running_ends_at_once_and_quietly(folder):
    pytest.importorskip("ray.serve", exc_type=ImportError)
    (folder / "main.py").write_text(
        textwrap.dedent("""
            import fastapi, requests
            from ray import serve

            app = fastapi.FastAPI()

            @serve.deployment(ray_actor_options={"num_gpus": 1})
            @serve.ingress(app)
            class Site:
                @app.get("/")
                def index(self):
                    return "hi"

            serve.run(Site.bind())
            assert requests.get("http://localhost:8000/").json() == "hi"
        """)
    )
    command = [sys.executable, "-m", "fakecluster", "run", "main.py", "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Traceback" not in ended.stderr
    assert "never awaited" not in ended.stderr
    assert json.loads(ended.stdout)["end_s"] < 120
