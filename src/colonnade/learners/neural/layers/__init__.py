"""The torch layers that encoders, combiners and decoders are built from."""
