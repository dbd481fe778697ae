"""The operators of TensorFlow Text."""
