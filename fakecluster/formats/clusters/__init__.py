"""KubeRay manifests, Helm values, launcher YAML and Anyscale compute configs."""

from fakecluster.formats.clusters.cluster_file import ClusterFile as ClusterFile
from fakecluster.formats.clusters.cluster_file import NodeDetails as NodeDetails
from fakecluster.formats.clusters.read import cluster_names as cluster_names
from fakecluster.formats.clusters.read import cluster_source as cluster_source
from fakecluster.formats.clusters.read import read_cluster as read_cluster
from fakecluster.formats.clusters.read import read_with_settings as read_with_settings
