"""A throw-away cluster of namespace nodes, for the demo, the tests and trying roles out."""
