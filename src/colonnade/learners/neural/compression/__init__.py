"""The forms that compressed weights take, and training under them."""
