"""Checks every cluster in some files and folders."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterator, Sequence

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import cluster_names, cluster_source, read_with_settings
from fakecluster.formats.source import Source
from fakecluster.spec.pools import AUTOSCALERS
from fakecluster.spec.settings import ClusterSettings
from fakecluster.tools.check.checking import Checked, check_cluster
from fakecluster.tools.check.search import data_files, source_if_cluster, why_not_whole


class Survey:
    """A run of `check`. A named file must hold a cluster, but one found in a folder need not."""

    def __init__(self, settings: ClusterSettings, ignored: Collection[str]) -> None:
        self._settings, self._ignored = settings, ignored
        self._variables = settings.get("variables", {})
        self._held_a_cluster: dict[str, bool] = {}  # by the path of each file seen
        self.unchecked: list[Problem] = []  # why, for each template or patch that was found

    def results(self, paths: Sequence[str], skips_others: bool) -> Iterator[Checked]:
        """Yields each cluster's result as it comes. `skips_others` treats named files as found."""
        for path in sorted(dict.fromkeys(paths), key=os.path.isdir):
            try:
                if not os.path.isdir(path):
                    yield from self._of_file(path, is_found=skips_others)
                    continue
                files = list(data_files(path))
                for file in files:
                    yield from self._of_file(file, is_found=True)
                if not (skips_others or any(map(self._held_a_cluster.get, files))):
                    which = "the --cluster" if "cluster" in self._settings else "a Ray cluster"
                    cause = f"no YAML or JSON file in this folder describes {which}."
                    raise InputError(Problem(path, cause, "Check the path."))
            except InputError as error:
                yield Checked(path, problems=error.problems)

    def _of_file(self, path: str, is_found: bool) -> Iterator[Checked]:
        key = os.path.normpath(path)
        if key in self._held_a_cluster:
            return
        self._held_a_cluster[key] = True
        try:
            source = source_if_cluster(path, self._variables) if is_found else cluster_source(path)
        except InputError as error:
            yield Checked(path, problems=error.problems)
            return
        if source is None or not (names := self._names(source, is_found)):
            self._held_a_cluster[key] = False
            return
        for name in names:
            checked = self._of_cluster(source, name)
            if is_found and (why := why_not_whole(source, checked.problems)):
                self.unchecked.append(dataclasses.replace(why, cause=f"not checked: {why.cause}"))
            else:
                yield checked

    def _names(self, source: Source, is_found: bool) -> Sequence[str | None]:
        """The cluster that --cluster names, or else each one. None stands for the only one."""
        names = cluster_names(source, self._variables)
        if (chosen := self._settings.get("cluster")) is None:
            return names if len(names) > 1 else [None]
        return [] if is_found and names and chosen not in names else [chosen]

    def _of_cluster(self, source: Source, name: str | None) -> Checked:
        settings = self._settings
        versions = [version] if (version := settings.get("autoscaler")) else AUTOSCALERS
        try:
            file = read_with_settings(source, {**settings, "cluster": name} if name else settings)
        except InputError as error:
            return Checked(source.name, name, problems=error.problems)
        checked = check_cluster(file, versions, self._ignored, settings.get("seed", 0))
        return dataclasses.replace(checked, cluster=name)
