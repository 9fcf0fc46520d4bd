"""Dask clusters on loopback, without a dashboard."""

import os
from contextlib import contextmanager
from unittest import mock

from dask.distributed import Client, LocalCluster


@contextmanager
def cluster(n_workers=2, **options):
    local = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with mock.patch.dict(os.environ):  # which Dask writes to as it starts processes
        workers = LocalCluster(n_workers=n_workers, dashboard_address=None, memory_limit=0, **local, **options)
    with workers, Client(workers) as client:
        yield client
