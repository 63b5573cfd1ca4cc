"""Column types: statistics, Arrow to arrays, and answers back to Arrow. No torch from here down."""
