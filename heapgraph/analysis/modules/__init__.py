"""The models in a heap: their trees of modules, which module made a storage, and `by_module()`."""
