"""Answers `ray.util.state` in place of the dashboard's HTTP server."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.core.state_tables import TABLES, Row
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session


def install(api: ModuleType, patches: Patches, session: Callable[[], Session]) -> None:
    common = importlib.import_module("ray.util.state.common")

    def answer(_: object, endpoint: str, params: Row, timeout: int, _explain: bool = False) -> Row:
        table, _, view = endpoint.removeprefix("/api/v0/").partition("/")
        if table not in TABLES:
            raise refusal(f"The state API for {table}")
        current = session()
        current.world.kernel.round_trip(RPC_S)
        rows = list(TABLES[table](current))
        counts = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(rows))
        if view == "summarize":
            summary = dataclasses.asdict(_summary(common, table, rows))
            return {**counts, "result": {"node_id_to_summary": {"cluster": summary}}}
        schema = common.resource_to_schema(common.StateResource(table))
        filters = (params["filter_keys"], params["filter_predicates"], params["filter_values"])
        for key, predicate, value in zip(*filters, strict=True):
            if key.lower() not in (columns := schema.filterable_columns()):
                raise api.RayStateApiException(
                    f"The given filter column {key} is not supported. Use one of {sorted(columns)}."
                )
            rows = _filtered(rows, key.lower(), predicate == "=", str(value).lower())
        shown = [
            common.filter_fields(row, schema, params["detail"])
            for row in rows[: params.get("limit")]
        ]
        return {**counts, "num_filtered": len(rows), "result": shown}

    def refuse_logs(*_: object) -> None:
        raise refusal("The state API for logs")

    patches.attribute(api.StateApiClient, "__init__", lambda *_, **__: None)
    patches.attribute(api.StateApiClient, "_make_http_get_request", answer)
    patches.attribute(api, "ray_address_to_api_server_url", refuse_logs)


def _filtered(rows: list[Row], column: str, equal: bool, wanted: str) -> list[Row]:
    return [row for row in rows if (str(row.get(column)).lower() == wanted) == equal]


def _summary(common: ModuleType, table: str, rows: list[Row]) -> Any:
    if table == "tasks":
        return common.TaskSummaries.to_summary_by_func_name(tasks=rows)
    summaries = common.ActorSummaries if table == "actors" else common.ObjectSummaries
    return summaries.to_summary(**{table: rows})
