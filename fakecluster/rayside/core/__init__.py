"""Stand-ins for Ray's compiled core: its core worker and its GCS."""
