"""Inventory, roles and playbooks, turned into what each host should be."""
