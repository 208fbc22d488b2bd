"""What the pytest plugin adds to pytest and testinfra."""
