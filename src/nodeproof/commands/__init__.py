"""What each command does, for the command line, the Python API and pytest alike."""
