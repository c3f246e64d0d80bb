"""What a fitted model says about its system, in the data's own units, names and time."""
