"""TensorFlow's operators, as Flex nodes carry them."""
