"""The custom operators that published models carry."""
