"""Encoders, combiners, decoders and losses: plain torch modules."""
