"""A RayService's `serveConfigV2`: YAML inside YAML.

Serve takes seconds to import and is an extra of Ray, so its schema judges the config only where
that is needed: in `check`, and before traffic runs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.clusters import serve_llm
from fakecluster.formats.clusters.inner_yaml import open_inner
from fakecluster.formats.clusters.leaves import READ, UNKNOWN, Row, Table, look_up
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.reading import Reading, misspelling_of
from fakecluster.formats.clusters.serve_keys import DEPLOYMENT
from fakecluster.formats.clusters.serve_llm import Part
from fakecluster.formats.clusters.trees import first_present, nothing_at, put, within
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value, quoted
from fakecluster.spec.serving import Application, Deployment, Service


class ServeConfig:
    """It unfolds the text into the document, so that `--set` reaches inside."""

    def __init__(self, reading: Reading, owner: Value, file: Source) -> None:
        self._reading = reading
        self._check = Reading({}, reading.spell)  # its problems do not stop every command
        self._check.used = reading.used
        self.root = nothing_at(owner)
        text = owner["spec"]["serveConfigV2"]
        if owner["kind"].raw == "RayService" and isinstance(text.data, str):
            self.root = text
            try:
                self.root = open_inner(text, file)
            except InputError as error:
                if text.raw.strip():
                    self._check.add(error.problems[0])
                else:
                    self.root = nothing_at(owner)

    def deployment_named(self, name: str) -> Value | None:
        """The mapping of its options, for an override to change."""
        config = next((part.config for _, part in _parts(self.root) if part.name == name), None)
        if config is not None and config.absent and config.parent is not None:
            config.data = {}
            put(config.parent, config.key, config)
        return config

    def service(self) -> Service:
        check, root = self._check, self.root
        if not check.problems:
            check.mapping(root)
        for app in check.items(root["applications"]):
            check.mapping(app)
            check.text(app["name"], "")
            for entry in check.items(app["deployments"]):
                check.required(entry["name"])
            for model in app["args"]["llm_configs"]:
                if isinstance(model.data, str):
                    self._reading.report(
                        model, "a model that another file describes", "llm_configs"
                    )
        found: dict[tuple[str, str], tuple[Value, dict[str, Any]]] = {}
        batch_sizes: dict[tuple[str, str], int] = {}
        for app, part in _parts(self.root):
            options = self._options(part.config, DEPLOYMENT)
            options.pop("name", None)
            if part.config.parent is not app["deployments"]:
                options = serve_llm.options_of(check, part, options, app)
            # An entry under `deployments` replaces single options of one that a builder has made.
            key = (app["name"].raw or "default", part.name)
            place, built = found.get(key, (first_present(part.model or part.config, app), {}))
            if "num_replicas" in options:
                built.pop("autoscaling_config", None)
            found[key] = place, built | options
            if part.model is not None:
                batch_sizes[key] = serve_llm.batch_size_of(check, part.model)
        counts = Counter(name for _, name in found)
        deployments = tuple(
            Deployment(
                name if counts[name] == 1 else f"{app}:{name}",
                *(app, name, options, at.problem("")),
                batch_sizes.get((app, name)),
            )
            for (app, name), (at, options) in found.items()
        )
        applications = tuple(map(self._application, root["applications"]))
        timeout_s = check.number(root["http_options"]["request_timeout_s"], 0, minimum=-math.inf)
        return Service(
            deployments,
            check.text(root["proxy_location"], "EveryNode"),
            root["proxy_location"].problem(""),
            tuple(check.problems),
            applications,
            timeout_s if timeout_s > 0 else None,
        )

    def _application(self, app: Value) -> Application:
        policy = app["autoscaling_policy"]
        self._reading.use(policy)
        options = {key: each.plain() for key, each in self._check.mapping(policy).items()}
        place = first_present(policy, app).problem("")
        return Application(app["name"].raw or "default", options, place)

    def _options(self, mapping: Value, table: Table) -> dict[str, Any]:
        """The options that a stand-in takes, as plain data. Serve ignores unknown keys too."""
        options: dict[str, Any] = {}
        for key, entry in sorted(self._check.mapping(mapping).items()):
            row = look_up(table, key)
            if row is UNKNOWN:
                if guess := misspelling_of(key, " ".join(table).split()):
                    cause = f"Serve ignores the unknown key {quoted(key)}."
                    self._reading.warn(entry.key_problem(cause, f'Did you mean "{guess}"?'))
            elif entry.absent:
                continue
            elif not isinstance(row, Row):
                options[key] = self._options(entry, row)
            elif row is READ:
                self._reading.use(entry)
                options[key] = entry.plain()
                for each in within(entry):
                    if find_placeholder(each.raw) and key != "name":
                        self._check.reject(each, "a value")
        return options


def deployment_configs(root: Value) -> dict[tuple[str, str], Value]:
    """The mapping of each deployment's options, by its application and name. It may be absent."""
    return {(app["name"].raw or "default", part.name): part.config for app, part in _parts(root)}


def _parts(root: Value) -> Iterator[tuple[Value, Part]]:
    for app in root["applications"]:
        listed = (Part(entry["name"].raw, entry) for entry in app["deployments"])
        yield from ((app, part) for part in (*serve_llm.parts_of(app), *listed))
