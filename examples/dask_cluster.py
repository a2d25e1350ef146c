"""Summarise a hive layout on a Dask cluster: only paths go out, and only states come back."""

import sys
import tempfile

import new_york
from distributed import Client, LocalCluster

from polars_regstats import Moments

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        new_york.flights().write_parquet(folder, partition_by="month")
        columns = ["arr_delay", "dep_delay", "distance", "air_time"]
        state = Moments.from_parquet(folder, columns, group_by="origin", executor=client)

    print(state)
    print(state.adj_r2("arr_delay"))
    print(state.r2("air_time", "distance"))
