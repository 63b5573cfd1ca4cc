"""A reader for each file format, and what finds a table within a file."""
