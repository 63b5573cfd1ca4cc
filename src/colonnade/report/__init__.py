"""Pages and plots, drawn from plain statistics. matplotlib is imported when the first plot is drawn."""
