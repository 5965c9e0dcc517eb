"""The time and memory of every command and its Python call, by size and shape of data."""
