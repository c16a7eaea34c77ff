"""From clouds to prepared scenes, crops and fixed-shape batches. All on the host, without JAX."""
