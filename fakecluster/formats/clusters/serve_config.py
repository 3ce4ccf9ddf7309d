"""A RayService's `serveConfigV2`: YAML inside YAML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fakecluster.errors import InputError
from fakecluster.formats.clusters.inner_yaml import parse_inner
from fakecluster.formats.clusters.trees import put
from fakecluster.formats.source import Source
from fakecluster.formats.values import Checker, Value, printable
from fakecluster.spec.serving import Deployment, Service

_KEY = "serveConfigV2"
# They concern the user's code, or logs and ports. Any other key is obeyed, or named in a note.
_NO_EFFECT = {"import_path", "route_prefix", "args", "user_config", "logging_config"}
_NO_EFFECT |= {"grpc_options", "host", "port"}
_NOT_SIMULATED = {"runtime_env", "request_router_config", "deployment_actors"}


class ServeConfig:
    """It unfolds the text into the document, so that `--set` reaches inside."""

    def __init__(self, owner: Value, file: Source) -> None:
        self._check = Checker()
        self.root = Value(None, "", file.name)
        text = owner["spec"][_KEY]
        if owner["kind"].raw == "RayService" and isinstance(text.data, str):
            try:
                self.root = parse_inner(text, file)
                put(owner["spec"], _KEY, self.root)
            except InputError as error:
                self._check.add(error.problems[0])

    def deployment_named(self, name: str) -> Value | None:
        return next((entry for _, entry in self._entries() if entry["name"].raw == name), None)

    def service(self) -> Service:
        check, root = self._check, self.root
        ignored = [root[key] for key in check.mapping(root)]
        ignored = [each for each in ignored if each.key not in ("applications", "proxy_location")]
        for app in check.items(root["applications"]):
            ignored += [
                app[key] for key in check.mapping(app) if key not in ("name", "deployments")
            ]
            check.items(app["deployments"])
        counts = Counter(entry["name"].raw for _, entry in self._entries())
        deployments = []
        for application, entry in self._entries():
            name, actor = check.text(check.required(entry["name"]), ""), entry["ray_actor_options"]
            kept = check.mapping(entry).keys() - {"name", *_NO_EFFECT, *_NOT_SIMULATED}
            options = {key: entry[key].plain() for key in sorted(kept) if not entry[key].absent}
            if "runtime_env" in check.mapping(actor):
                del options["ray_actor_options"]["runtime_env"]
            for bundle in check.items(entry["placement_group_bundles"]):
                check.mapping(bundle)
            check.mapping(actor["resources"])
            ignored += [actor["runtime_env"], *(entry[key] for key in sorted(_NOT_SIMULATED))]
            key = name if counts[name] == 1 else f"{application}:{name}"
            deployments.append(Deployment(key, application, name, options, entry.problem("")))
        keys = {str(each.key) for each in ignored if not each.absent} - _NO_EFFECT
        note = f"Not simulated, of {_KEY}: {printable(', '.join(sorted(keys)), 300)}."
        proxies = check.text(root["proxy_location"], "EveryNode")
        return Service(tuple(deployments), proxies, (note,) * bool(keys), tuple(check.problems))

    def _entries(self) -> Iterator[tuple[str, Value]]:
        for app in self.root["applications"]:
            yield from ((app["name"].raw or "default", entry) for entry in app["deployments"])
