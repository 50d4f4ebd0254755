"""The classes that queries return. `analysis` builds them, and `render` shows them."""
