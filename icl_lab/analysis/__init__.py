"""Statistics, tables, figures and the report. Reads stored runs; never imports torch."""
