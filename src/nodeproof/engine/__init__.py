"""Check, plan and apply: from a site's roles and its nodes' facts to results and changes."""
