"""Fuzzers for model files and request bodies. docs/model-validation.md says how to run them."""
