"""The class of each key of Serve's config. `leaves.py` has the notation."""

from __future__ import annotations

from fakecluster.formats.clusters.leaves import READ, Table, harmless, reported

_CODE = harmless("it concerns your code, for which a stand-in runs")
_LOGS = harmless("it concerns logs or traces")
_ADDRESS = harmless("it concerns the address of the service")
_RUNTIME_ENV = reported("a runtime_env, and the time to install it")
_OWN_CODE = reported("a scaler, router or actor that is your code")

DEPLOYMENT: Table = {
    "name num_replicas max_ongoing_requests max_queued_requests backpressure_config": READ,
    "graceful_shutdown_wait_loop_s graceful_shutdown_timeout_s": READ,
    "health_check_period_s health_check_timeout_s": READ,
    "placement_group_bundles placement_group_strategy placement_group_bundle_label_selector": READ,
    "max_replicas_per_node gang_scheduling_config": READ,
    "rolling_update_percentage max_surge_percent": READ,
    "autoscaling_config": {
        "min_replicas initial_replicas max_replicas target_ongoing_requests": READ,
        "metrics_interval_s look_back_period_s aggregation_function policy": READ,
        "smoothing_factor upscale_smoothing_factor downscale_smoothing_factor": READ,
        "upscaling_factor downscaling_factor": READ,
        "upscale_delay_s downscale_delay_s downscale_to_zero_delay_s": READ,
    },
    "ray_actor_options": {
        "num_cpus num_gpus memory resources accelerator_type": READ,
        "label_selector fallback_strategy": READ,
        "runtime_env": _RUNTIME_ENV,
    },
    "user_config": _CODE,
    "logging_config": _LOGS,
    "request_router_config deployment_actors": _OWN_CODE,
}
_MODEL: Table = {
    "deployment_config": DEPLOYMENT,
    "accelerator_type placement_group_config resources_per_bundle": READ,
    "accelerator_config": {"kind": READ, "*": reported("a slice of TPUs for a model")},
    "engine_kwargs": {
        "tensor_parallel_size pipeline_parallel_size data_parallel_size max_num_seqs": READ,
        "*": harmless("it tunes the engine, whose speed a workload gives as its latency"),
    },
    "model_loading_config lora_config llm_engine callback_config experimental_configs": _CODE,
    "log_engine_metrics": _LOGS,
    "runtime_env": _RUNTIME_ENV,
    "server_cls": _OWN_CODE,
}
SERVE_CONFIG: Table = {
    "applications": {
        "name": READ,
        "deployments": DEPLOYMENT,
        "import_path": _CODE,
        "args": {
            "llm_configs llm_config prefill_config decode_config": _MODEL,
            "ingress_deployment_config": DEPLOYMENT,
            "*": _CODE,
        },
        "route_prefix host port": _ADDRESS,
        "logging_config": _LOGS,
        "runtime_env": _RUNTIME_ENV,
        "autoscaling_policy": READ,
        "external_scaler_enabled": _OWN_CODE,
    },
    "proxy_location": READ,
    "target_capacity": reported("a reduced capacity in a run: only `check` applies it"),
    "http_options": {"request_timeout_s": READ, "*": _ADDRESS},
    "grpc_options": {"request_timeout_s": reported("a time limit on gRPC"), "*": _ADDRESS},
    "controller_options": _RUNTIME_ENV,
    "logging_config tracing_config": _LOGS,
    "config_id": harmless("it only names the config"),
}
