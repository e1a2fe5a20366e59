"""Configs as plain dicts."""

from nystrom.workflows.configs.files import find_config, parse_yaml, read_config, shipped_names
from nystrom.workflows.configs.merging import Config, flatten, leave_head_open, merge, spelt_out, stack, with_value

__all__ = [
    "Config",
    "find_config",
    "flatten",
    "leave_head_open",
    "merge",
    "parse_yaml",
    "read_config",
    "shipped_names",
    "spelt_out",
    "stack",
    "with_value",
]
