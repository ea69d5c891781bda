"""Fits whose rows stay on a Dask cluster."""
