"""What a cell means: numbers, dates and labels, from text or from any Arrow type."""
