"""Out-of-sample skill: hindcasts from models that never saw the data that score them."""
