"""Compiles the regions of a graph that it can to native code: lowering -> ir -> passes -> codegen -> program."""
