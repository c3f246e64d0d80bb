"""A model as text, as pictures and as a page. Only `text` loads without Matplotlib."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])
