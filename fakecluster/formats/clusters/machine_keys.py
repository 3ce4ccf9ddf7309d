"""The class of each key of a launcher file and of an Anyscale compute config.

`leaves.py` has the notation.
"""

from __future__ import annotations

from fakecluster.formats.clusters.leaves import CHECKED, READ, Table, harmless, reported

_NAME = harmless("it only names or describes something")
_ACCESS = harmless("it concerns access rights or the network, and nothing here is denied")
_SETUP = harmless("it sets a machine up, which is part of the boot time")
_PLACE = harmless("it says where machines are, and you give their prices and stockouts")
_DISKS = harmless("it concerns disks, and your code sees those of this machine")
_RETIRED = harmless("Ray no longer reads it")
_MARKET = reported("reserved machines, bids, and a fallback from spot")
_CLOUD = reported("what this asks of the cloud")

_NODE_CONFIG: Table = {
    "InstanceType machineType acceleratorType acceleratorConfig resources": READ,
    "guestAccelerators": CHECKED,
    "InstanceMarketOptions CapacityReservationSpecification reservationAffinity": _MARKET,
    "scheduling schedulingConfig": {"onHostMaintenance automaticRestart": _SETUP, "*": _MARKET},
    "azure_arm_parameters": {
        "vmSize": READ,
        "image* osDiskSize": _SETUP,
        "priority billingProfile evictionPolicy": _MARKET,
        "*": _CLOUD,
    },
    "ImageId UserData runtimeVersion sourceImage metadata": _SETUP,
    "BlockDeviceMappings EbsOptimized disks": _DISKS,
    "KeyName IamInstanceProfile SecurityGroup* Subnet* NetworkInterfaces MetadataOptions": _ACCESS,
    "serviceAccount* networkInterfaces networkConfig": _ACCESS,
    "TagSpecifications labels tags": _NAME,
    "*": _CLOUD,
}
_DOCKER: Table = {
    "*run_options": reported("limits and variables that Docker gives Ray's container"),
    "*": _SETUP,
}
LAUNCHER: Table = {
    "head_node_type max_workers idle_timeout_minutes upscaling_speed": READ,
    "available_node_types": {
        "*": {
            "resources labels min_workers max_workers idle_timeout_s priority": READ,
            "node_config": _NODE_CONFIG,
            "docker": _DOCKER,
            "initialization_commands worker_setup_commands": _SETUP,
        }
    },
    "provider": {
        "type disable_node_updaters disable_launch_config_check worker_liveness_check": READ,
        "region availability_zone location project_id resource_group subscription_id": _PLACE,
        "namespace": _PLACE,
        "use_internal_ips use_external_head_ip subnet_id security_group head_ip": _ACCESS,
        "msi_* autoscaler_service_account autoscaler_role* *_credentials key_pair": _ACCESS,
        "tags cloudwatch": _NAME,
        "cache_stopped_nodes": reported("a quicker boot of a machine that was only stopped"),
        "module worker_ips coordinator_address": reported("a provider's own supply of machines"),
    },
    "head_node worker_nodes": _NODE_CONFIG,
    "head_start_ray_commands worker_start_ray_commands": _SETUP,  # the reader marks `ray start`
    "docker": _DOCKER,
    "initialization_commands *setup_commands no_restart": _SETUP,
    "file_mounts* cluster_synced_files rsync_exclude rsync_filter": _SETUP,
    "auth auth_mode": _ACCESS,
    "cluster_name metadata": _NAME,
    "min_workers initial_workers worker_default_node_type autoscaling_mode": _RETIRED,
    "target_utilization_fraction": _RETIRED,
}

_ADVANCED = "advanced_instance_config *advanced_configurations*"
_NODE: Table = {
    "name instance_type resources required_resources physical_resources labels": READ,
    "min_nodes max_nodes min_workers max_workers required_labels": READ,
    "market_type use_spot": READ,
    "fallback_to_ondemand": _MARKET,
    "flags": {},
    "cloud_deployment": _PLACE,
    _ADVANCED: _NODE_CONFIG,
}
_LIMITS = reported("Anyscale's own limits and choices")
COMPUTE_CONFIG: Table = {
    "head_node worker_nodes head_node_type worker_node_types": _NODE,
    "max_workers idle_timeout_minutes upscaling_speed auto_select_worker_config": READ,
    "max_resources": READ,
    "flags": {},
    "min_workers min_resources enable_cross_zone_scaling": _LIMITS,
    "maximum_uptime_minutes idle_termination_minutes": _LIMITS,
    "cloud cloud_id cloud_resource region zones allowed_azs": _PLACE,
    "name": _NAME,
    f"{_ADVANCED} aws gcp": _NODE_CONFIG,
}
# A job or a service with its compute config inline, or what Anyscale's CLI prints of one.
AROUND_COMPUTE_CONFIG: Table = {
    "name id description tags project version created_at last_modified_at url": _NAME,
    "cloud": _PLACE,
    "image_uri containerfile requirements working_dir excludes py_modules ray_version": _SETUP,
    "entrypoint": harmless("no code is run from a cluster file"),
    "compute_config config": {"cloud": _PLACE},
    "*": reported("the job or the service around the compute config"),
}
