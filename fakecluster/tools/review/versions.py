"""The clusters in two versions of some files, and which old one each new one is."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fakecluster.errors import InputError
from fakecluster.formats.clusters import cluster_names
from fakecluster.formats.clusters.detect import Found, find_clusters
from fakecluster.formats.clusters.leaves import leaves_of
from fakecluster.formats.clusters.placeholders import Template
from fakecluster.formats.clusters.read import MAX_VALUES
from fakecluster.formats.clusters.trees import within
from fakecluster.formats.source import Source
from fakecluster.formats.values import Checker, Value
from fakecluster.spec.settings import ClusterSettings

Leaves = Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Version:
    """One cluster as one file writes it. `found` is None if the file is too broken to tell."""

    source: Source
    whole: Leaves = field(default_factory=dict)  # the file's. Empty if it cannot be parsed
    found: Found | None = None
    choice: str | None = None  # what --cluster would be, if the file has several
    leaves: Leaves = field(default_factory=dict)
    # What else the file holds, such as a ConfigMap. Its first cluster has it all.
    others: Leaves = field(default_factory=dict)

    @property
    def name(self) -> str | None:
        return self.found.name if self.found else None

    @property
    def identity(self) -> tuple[str, str, str] | None:
        """The kind, namespace and name by which Kubernetes knows the object."""
        if self.found is None or not self.found.owner["kind"].raw:
            return None
        metadata = self.found.owner["metadata"]
        return self.found.owner["kind"].raw, metadata["namespace"].raw, metadata["name"].raw


@dataclass(frozen=True)
class Pair:
    """A cluster before and after. An added one has no `old`, and a removed one no `new`."""

    old: Version | None
    new: Version | None
    others: tuple[Leaves, Leaves] = ({}, {})  # the rest of both files, in one pair of each file


def pairs_of(
    files: Sequence[tuple[Source | None, Source | None]], settings: ClusterSettings
) -> list[Pair]:
    """Match each new cluster with its old version, also if it is renamed or in another file."""
    sides = [[_versions(source, settings) if source else [] for source in two] for two in files]
    # A file that is too broken to tell its clusters apart is compared as a whole.
    broken = [two for two in sides if all(two) and not all(side[0].found for side in two)]
    sides = [two for two in sides if two not in broken]
    old_of: dict[Version, Version] = {}

    def match(olds: list[Version], news: list[Version], by: Callable[[Version], object]) -> None:
        taken = set(old_of.values())
        olds, news = [v for v in olds if v not in taken], [v for v in news if v not in old_of]
        for new in news:
            same = [[each for each in side if by(each) == by(new)] for side in (olds, news)]
            if by(new) is not None and len(same[0]) == len(same[1]) == 1:
                old_of[new] = same[0][0]

    for olds, news in sides:
        for by in (lambda v: v.identity, lambda v: v.name, lambda v: v.choice):
            match(olds, news, by)
    all_olds, all_news = ([each for two in sides for each in two[side]] for side in (0, 1))
    match(all_olds, all_news, lambda v: v.identity)
    for olds, news in sides:
        match(olds, news, lambda _: "the only one left")
    pairs, taken = [Pair(olds[0], news[0]) for olds, news in broken], set(old_of.values())
    for olds, news in sides:
        own: list[tuple[Version | None, Version | None]] = [(old_of.get(v), v) for v in news]
        own += [(old, None) for old in olds if old not in taken]
        others = (olds[0].others, news[0].others) if olds and news else ({}, {})
        pairs += [Pair(*two) if n else Pair(*two, others) for n, two in enumerate(own)]
    return pairs


def _versions(source: Source, settings: ClusterSettings) -> list[Version]:
    variables = settings.get("variables", {})
    try:
        documents = Template(source, variables).documents(MAX_VALUES, Checker())
    except InputError:
        return [Version(source)]
    # Now, since finding the clusters applies Argo CD's parameters to the document.
    written = {document: leaves_by_key([("", document)]) for document in documents}
    everything = leaves_by_key((_title(document), document) for document in documents)
    whole = written[documents[0]] if len(documents) == 1 else everything
    if not (names := cluster_names(source, variables)):
        return [Version(source, whole)]
    clusters = find_clusters(source, documents)
    versions, owned = [], set[Value]()
    for name, found in zip(names, clusters, strict=True):
        leaves = written.get(found.owner) or leaves_by_key([("", found.owner)])
        owned.update(leaves.values())
        choice = name if len(names) > 1 else None
        versions.append(Version(source, whole, found, choice, _own(leaves, found, clusters)))
    if (chosen := settings.get("cluster")) is not None:
        return [version for version, name in zip(versions, names, strict=True) if name == chosen]
    is_in_text = owned.isdisjoint(everything.values())
    others = {
        key: value
        for key, value in everything.items()
        if value not in owned and not (is_in_text and "headGroupSpec:" in value.raw)
    }
    return [dataclasses.replace(versions[0], others=others), *versions[1:]]


def _own(leaves: Leaves, found: Found, clusters: Sequence[Found]) -> Leaves:
    """Without those of other clusters: a parent chart's values hold several in one document."""
    beside = (each for each in clusters if each.owner is found.owner and each is not found)
    theirs = {value for each in beside for value in within(each.body)}
    return {key: value for key, value in leaves.items() if value not in theirs}


def _title(document: Value) -> str:
    kind, name = document["kind"].raw or "document", document["metadata"]["name"].raw
    return f"{kind}[{name}]" if name else kind


def leaves_by_key(tops: Iterable[tuple[str, Value]]) -> Leaves:
    """The leaves of some values, each of which comes with the start of their keys.

    Where two leaves share a key, as `a.b: 1` and `a: {b: 1}` do, the later one is numbered.
    """
    by_key: dict[str, Value] = {}
    counts: Counter[str] = Counter()
    for start, top in tops:
        for key, value in leaves_of(top, start):
            counts[key] += 1
            by_key[key if counts[key] == 1 else f"{key}#{counts[key]}"] = value
    return by_key
