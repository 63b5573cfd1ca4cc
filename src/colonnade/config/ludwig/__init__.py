"""All of Ludwig's ways to write a config, so that the rest of the code has one name for each thing.

`spellings` brings a config of any age up to today's Ludwig. `stand_ins` then puts our own options in the
place of those that we do in another way, and `defaults` lists the values at which an option that we lack is
harmless.
"""

from colonnade.config.ludwig.defaults import without_ludwig_defaults

__all__ = ["without_ludwig_defaults"]
