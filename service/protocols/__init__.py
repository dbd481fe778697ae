"""Each protocol is a thin codec over the one request path."""
