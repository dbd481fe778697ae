"""Counts kept by each worker, and their sum in the Prometheus format."""
