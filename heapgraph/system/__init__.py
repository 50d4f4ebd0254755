"""Everything that depends on the operating system, the C library, the C++ ABI or CPython."""
