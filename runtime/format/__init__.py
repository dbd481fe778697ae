"""From bytes to a validated, immutable Model."""
