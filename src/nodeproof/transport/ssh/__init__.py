"""The two ways of opening an SSH connection, and the configuration, keys and bastions that they share."""
