"""What learns from encoded rows: networks, and language models. These need torch."""
