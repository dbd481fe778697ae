"""The one request path: a call, checked tensors, the batcher, the session."""
