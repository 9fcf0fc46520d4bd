"""Dask arrays and data frames: their partitions, and running functions on those where they lie.

Dask is imported only by the functions that are handed one of its collections.
"""
