"""Answers `ray.util.state` in place of the dashboard's HTTP server."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.core.state_tables import TABLES, Row
from fakecluster.rayside.stand_ins import RayPatchTable, refusal

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

PATCHES = RayPatchTable()
PATCHES.silence("ray.util.state.api:StateApiClient.__init__", "It would look for the dashboard.")
PATCHES.refuse("ray.util.state.api:ray_address_to_api_server_url", "The state API for logs")


@PATCHES.function("ray.util.state.api:StateApiClient._make_http_get_request")
def _answer(
    _: object,
    endpoint: str,
    params: Row,
    timeout: int,
    _explain: bool = False,
    *,
    session: Callable[[], Session],
) -> Row:
    """Answer from the simulation's tables, since no dashboard runs."""
    from ray.util.state import common, exception

    table, _, view = endpoint.removeprefix("/api/v0/").partition("/")
    if table not in TABLES:
        raise refusal(f"The state API for {table}")
    session().world.kernel.round_trip(RPC_S)
    rows = list(TABLES[table](session()))
    counts = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(rows))
    if view == "summarize":
        summary = dataclasses.asdict(_summary(common, table, rows))
        return {**counts, "result": {"node_id_to_summary": {"cluster": summary}}}
    schema = common.resource_to_schema(common.StateResource(table))
    filters = (params["filter_keys"], params["filter_predicates"], params["filter_values"])
    for key, predicate, value in zip(*filters, strict=True):
        if key.lower() not in (columns := schema.filterable_columns()):
            raise exception.RayStateApiException(
                f"The given filter column {key} is not supported. Use one of {sorted(columns)}."
            )
        rows = _filtered(rows, key.lower(), predicate == "=", str(value).lower())
    shown = [
        common.filter_fields(row, schema, params["detail"]) for row in rows[: params.get("limit")]
    ]
    return {**counts, "num_filtered": len(rows), "result": shown}


def _filtered(rows: list[Row], column: str, equal: bool, wanted: str) -> list[Row]:
    return [row for row in rows if (str(row.get(column)).lower() == wanted) == equal]


def _summary(common: ModuleType, table: str, rows: list[Row]) -> Any:
    if table == "tasks":
        return common.TaskSummaries.to_summary_by_func_name(tasks=rows)
    summaries = common.ActorSummaries if table == "actors" else common.ObjectSummaries
    return summaries.to_summary(**{table: rows})
