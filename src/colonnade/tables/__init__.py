"""Tables as streams of Arrow batches: opening, parsing, splitting, caching and writing them."""
