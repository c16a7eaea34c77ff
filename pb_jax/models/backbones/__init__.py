"""The built-in backbones, one in each module."""
