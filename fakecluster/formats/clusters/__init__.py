"""KubeRay manifests, Helm values, launcher YAML and Anyscale compute configs."""

from fakecluster.formats.clusters.cluster_file import ClusterFile, NodeDetails
from fakecluster.formats.clusters.read import cluster_names, cluster_source, read_cluster

__all__ = ["ClusterFile", "NodeDetails", "cluster_names", "cluster_source", "read_cluster"]
