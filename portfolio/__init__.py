"""Risk models, limits and allocators: arrays in, arrays out."""
