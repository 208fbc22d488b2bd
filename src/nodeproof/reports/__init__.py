"""One run, in each of the forms that people and programs read."""
