"""Between bytes and arrays, with no Python object per number."""
