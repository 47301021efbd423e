"""Evaluate a Parquet data set on Dask workers."""
