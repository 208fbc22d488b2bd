"""From a site's roles and its nodes' facts to results: collecting, judging and waiving."""
