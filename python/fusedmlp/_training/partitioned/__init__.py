"""Training on a data set that is in partitions: on the workers of a Dask cluster, or one partition at a time."""
