"""The policies that any step may have, such as `retry` and `cache`."""
