"""One module a method: its settings, the candidates it offers and their dynamics."""
