"""Fuzzers for model files and request bodies. docs/security.md says how to run them."""
