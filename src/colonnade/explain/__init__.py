"""Why a model answers as it does. Both methods only ask for predictions, so they suit any component."""
