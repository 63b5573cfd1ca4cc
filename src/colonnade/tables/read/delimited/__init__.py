"""CSV and its kin: finding how a file is written, and reading it fast."""
