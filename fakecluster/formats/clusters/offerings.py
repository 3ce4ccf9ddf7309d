"""What a node of a launcher file or an Anyscale config buys: its type, market and region."""

from __future__ import annotations

from fakecluster.formats.clusters.instance_types import find_machine, gpu_model
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import Value
from fakecluster.spec.machines import ON_DEMAND, SPOT, Offering

_MARKETS = {
    **dict.fromkeys(("spot", "prefer_spot", "preemptible", "low", "true", "yes", "on"), SPOT),
    **dict.fromkeys(("on-demand", "on_demand", "standard", "regular", "normal"), ON_DEMAND),
    **dict.fromkeys(("false", "no", "off"), ON_DEMAND),
}


def market_named(word: str) -> str:
    """The market that a cloud's word or a switch for spot means. Any other keeps its own name."""
    return _MARKETS.get(word.lower(), word.lower())


def note_launcher_offering(reading: Reading, name: str, node_type: Value, provider: Value) -> None:
    region = first_present(provider["region"], provider["location"])
    zones = provider["availability_zone"]
    reading.use(region, zones)
    listed = [zone.strip() for zone in zones.raw.split(",") if zone]
    _note(reading, name, [node_type["node_config"]], region.raw, listed)


def note_anyscale_offering(reading: Reading, name: str, node: Value, config: Value) -> None:
    advanced = [each for each in (*node, *config) if "advanced" in str(each.key)]
    reading.use(config["region"])
    zones = [zone.raw for zone in first_present(config["zones"], config["allowed_azs"])]
    _note(reading, name, [node, *advanced], config["region"].raw, zones)


def _note(reading: Reading, name: str, configs: list[Value], region: str, zones: list[str]) -> None:
    node = reading.nodes[name]
    said = [each for config in configs for each in _market_keys(config) if each.raw]
    markets = [market_named(reading.text(each, "")) for each in said]
    instance_type = (node.instance_type or "").rpartition("/")[2]
    listed = find_machine(instance_type)
    attached = [each for config in configs for each in config["guestAccelerators"]]
    own_gpus = listed.gpus if listed else 0
    added_gpus = sum(reading.count(each["acceleratorCount"], 0) for each in attached)
    added_model = gpu_model(attached[0]["acceleratorType"].raw) if attached else ""
    reading.offerings[name] = Offering(
        instance_type=instance_type,
        market=next((each for each in markets if each != ON_DEMAND), ON_DEMAND),
        region=region,
        zones=tuple(zones),
        gpus=own_gpus or added_gpus,
        gpu_model=listed.gpu_model if listed and own_gpus else added_model,
        has_added_gpus=bool(added_gpus and not own_gpus),
        description="" if instance_type else repr((node.machine, node.resources.get("memory"))),
    )


def _market_keys(config: Value) -> list[Value]:
    """Where AWS, Azure, GCP and Anyscale name a market. Ray's files list GCP's `scheduling`."""
    scheduling = (config["scheduling"], *config["scheduling"], config["schedulingConfig"])
    return [
        config["InstanceMarketOptions"]["MarketType"],
        config["azure_arm_parameters"]["priority"],
        *(each[key] for each in scheduling for key in ("preemptible", "spot", "provisioningModel")),
        config["market_type"],
        config["use_spot"],
    ]
