"""A load generator: deploys stand-ins on Ray Serve, and sends requests to them."""
