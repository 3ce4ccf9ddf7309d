"""What Ray's GCS, its raylets and the cloud would do. Knows nothing of Ray's Python."""
