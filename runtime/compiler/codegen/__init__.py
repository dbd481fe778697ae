"""From kernels to LLVM functions on explicit vectors, with every size a constant."""
