"""The process and its machine: cores, cache, memory, workers, scratch folders, status lines and devices."""
