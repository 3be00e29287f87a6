//! Network servers that drain without losing a byte.
