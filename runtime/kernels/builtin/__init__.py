"""TensorFlow Lite's builtin operators."""
