"""From a field to a short state vector, and back."""
