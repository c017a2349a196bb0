"""Run identity, the parquet store, resume, status and ranks."""
