"""Boundary-aware semantic segmentation of 3D point clouds."""
