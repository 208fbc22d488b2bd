"""All that runs on a node. It travels over stdin, so: Python 3.6, the standard library and relative imports only."""
