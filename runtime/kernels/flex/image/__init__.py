"""Flex operators on images and boxes."""
