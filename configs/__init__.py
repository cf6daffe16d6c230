"""The named configs. Each module's `get_config()` returns a locked ml_collections.ConfigDict."""
