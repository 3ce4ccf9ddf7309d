"""The deployments that Serve LLM builds from an application's `args`, as Ray 2.61 does.

Its builders cannot be called here, since they import vLLM.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value

_UNLIMITED = 10**9
_INGRESS = "OpenAiIngress"
_MOST_RANKS = 10_000
_USUAL_BATCH_SIZE = 256  # vLLM's own default depends on its release and on the GPU
Options = dict[str, Any]
Bundle = dict[str, float]


class Part(NamedTuple):
    """A deployment of an LLM application. `model` is None for the ingress."""

    name: str
    config: Value  # what the file gives of its options
    model: Value | None = None
    is_data_parallel: bool = False


def parts_of(application: Value) -> Iterator[Part]:
    """Nothing, if it is no application of Serve LLM."""
    args, builder = application["args"], re.split("[.:]", application["import_path"].raw)[-1]
    models = [("LLMServer", model) for model in args["llm_configs"]]
    if builder == "build_pd_openai_app":
        models = [("Prefill", args["prefill_config"]), ("Decode", args["decode_config"])]
    elif builder == "build_dp_openai_app":
        models = [("DPServer", args["llm_config"])]
    models = [(prefix, model) for prefix, model in models if isinstance(model.data, dict)]
    for prefix, model in models:
        model_id = model["model_loading_config"]["model_id"].raw
        config = model["deployment_config"]
        name = config["name"].raw or model_id.replace("/", "--").replace(".", "_")
        yield Part(f"{prefix}:{name}", config, model, prefix != "LLMServer")
    if models:
        config = args["ingress_deployment_config"]
        yield Part(config["name"].raw or _INGRESS, config)


def options_of(check: Reading, part: Part, given: Options, application: Value) -> Options:
    """The deployment's options: Serve LLM's defaults, those `given`, and a bundle for each rank."""
    options = {"max_ongoing_requests": _UNLIMITED, **given}
    options["ray_actor_options"] = {"num_cpus": 1, **given.get("ray_actor_options", {})}
    if "num_replicas" not in given:
        scaling = {"target_ongoing_requests": _UNLIMITED}
        if part.model is None and _all_scale_to_zero(application):
            scaling["min_replicas"] = 0
        options["autoscaling_config"] = scaling | given.get("autoscaling_config", {})
    if part.model is None:
        return options
    check.text(check.required(part.model["model_loading_config"]["model_id"]), "")
    options = {"health_check_period_s": 10, "health_check_timeout_s": 10, **options}
    for key in ("placement_group_bundles", "placement_group_strategy"):
        if key in given:
            cause, remedy = f"Serve LLM takes no {key}.", "Use placement_group_config."
            check.add(part.config[key].key_problem(cause, remedy))
    if part.model["accelerator_config"]["topology"].absent:  # or else it asks for a slice later
        first, *others = _bundles(check, part.model)
        together = Counter(first)
        together.update(_own_resources(check, part.config["ray_actor_options"]))
        options["placement_group_bundles"] = [dict(+together), *others]
        strategy = part.model["placement_group_config"]["strategy"]
        options["placement_group_strategy"] = check.text(strategy, "PACK")
    if part.is_data_parallel:
        _make_gangs(options, _count(check, part.model["engine_kwargs"]["data_parallel_size"]))
    return options


def batch_size_of(check: Reading, model: Value) -> int:
    """How many requests a replica's engine works on at once."""
    return check.count(model["engine_kwargs"]["max_num_seqs"], _USUAL_BATCH_SIZE, minimum=1)


def _all_scale_to_zero(application: Value) -> bool:
    configs = (part.config for part in parts_of(application) if part.model is not None)
    return all(config["autoscaling_config"]["min_replicas"].data == 0 for config in configs)


def _count(check: Reading, size: Value) -> int:
    if (count := check.count(size, 1, minimum=1)) > _MOST_RANKS:
        check.reject(size, f"at most {_MOST_RANKS:,}")
        return 1
    return count


def _amounts(check: Reading, bundle: Value) -> Bundle:
    return {name: x for name, each in check.entries(bundle).items() if (x := check.number(each, 0))}


def _own_resources(check: Reading, actor: Value) -> Bundle:
    return {
        "CPU": check.number(actor["num_cpus"], 1),
        "GPU": check.number(actor["num_gpus"], 0),
        "memory": check.number(actor["memory"], 0),
        **_amounts(check, actor["resources"]),
    }


def _bundles(check: Reading, model: Value) -> list[Bundle]:
    engine, group = model["engine_kwargs"], model["placement_group_config"]
    ranks = _count(check, engine["tensor_parallel_size"])
    ranks = min(ranks * _count(check, engine["pipeline_parallel_size"]), _MOST_RANKS)
    accelerator = check.text(model["accelerator_type"], "")
    kind = check.text(model["accelerator_config"]["kind"], "").upper()
    kind = kind or ("TPU" if accelerator.startswith("TPU") else "GPU")
    # Older releases took resources_per_bundle.
    each = _amounts(check, group["bundle_per_worker"])
    each = each or _amounts(check, model["resources_per_bundle"])
    listed = [] if each else [_amounts(check, bundle) for bundle in check.items(group["bundles"])]
    hint = {f"accelerator_type:{'A10G' if accelerator == 'A10' else accelerator}": 0.001}
    bundles = listed or [each or {kind: 1}] * ranks
    return [hint | bundle if accelerator else dict(bundle) for bundle in bundles]


def _make_gangs(options: Options, size: int) -> None:
    """With data parallelism, the file counts groups of `size` replicas that start together."""
    if size == 1:
        return
    options["gang_scheduling_config"] = {"gang_size": size}
    options.pop("placement_group_strategy", None)
    if type(options.get("num_replicas")) is int:
        options["num_replicas"] *= size
        return
    scaling = {"min_replicas": 1, "max_replicas": 100, **options.get("autoscaling_config", {})}
    for key in ("min_replicas", "max_replicas", "initial_replicas"):
        if type(scaling.get(key)) is int:
            scaling[key] *= size
    options["autoscaling_config"] = scaling
