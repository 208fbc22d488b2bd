"""The run that nobody watches: everything that can be checked, recorded as one run, and told only if it is news."""
