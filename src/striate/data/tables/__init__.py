"""Label tables, from files or DataFrames: loading their cells, and deciding what each column holds."""
