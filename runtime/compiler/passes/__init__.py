"""Rewrites of the list of kernels."""
