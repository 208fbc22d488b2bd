"""From the logs of a failed job to its likely causes, and the checks that would settle them."""
