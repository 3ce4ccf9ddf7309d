"""Kubernetes, as far as Ray's autoscaler meets it: the API server, KubeRay and the kubelets."""
