"""PyYAML's safe loader: the quick one, where it was built with libyaml."""

import yaml

SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
