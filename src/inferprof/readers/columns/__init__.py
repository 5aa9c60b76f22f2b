"""Tables as NumPy columns, for linking: DuckDB takes longer to plan a join than NumPy to do it."""
