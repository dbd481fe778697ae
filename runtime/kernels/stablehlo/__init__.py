"""The StableHLO builtins, by their specification."""
