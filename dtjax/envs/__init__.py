"""Adapters and built-in environments. Importing this registers the `dtjax/...` Gymnasium ids."""

from dtjax.envs.catalog import register_environments

register_environments()
