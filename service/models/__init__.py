"""From a file in the store to a model in memory: admission, the shared index, and the loaded copies."""
