"""All that is particular to airborne LiDAR: the ground, roofs, and what LAS class codes mean."""
