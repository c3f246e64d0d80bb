"""Small models that forecast, simulate and explain a field."""
