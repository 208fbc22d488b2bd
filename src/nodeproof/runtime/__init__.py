"""How long work is run on the controller: on all its cores, and with its progress shown."""
