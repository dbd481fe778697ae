"""HTTP: connections, keys, bodies and routes."""
