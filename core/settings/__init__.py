"""Settings: a flag, then ANCHORWATCH_*, then the TOML file, then the default."""

from .loading import config_file, default_config, load_settings, variable_of
from .tables import Anchor, Cue, Endpoint, Expect, JudgeSettings, RulesSettings, Settings, Webhook, default_data_dir

__all__ = [
    "Anchor",
    "Cue",
    "Endpoint",
    "Expect",
    "JudgeSettings",
    "RulesSettings",
    "Settings",
    "Webhook",
    "config_file",
    "default_config",
    "default_data_dir",
    "load_settings",
    "variable_of",
]
