"""nodeproof beside its peers, on lab nodes. `make bench` runs it, and docs/speed.md gives the method."""
