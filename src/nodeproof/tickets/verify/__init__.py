"""Settling a ticket on the cluster. Only hosts of the inventory are contacted, by the inventory's own addresses."""
