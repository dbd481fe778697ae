"""The compiler's own form of a graph: kernels that store expressions over strided views of buffers."""
