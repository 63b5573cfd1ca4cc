"""Why a model answers as it does. Both methods only call the step, so they suit any component."""
