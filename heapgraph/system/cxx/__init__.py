"""Reads C++ objects, as the Itanium ABI and libstdc++ lay them out."""
