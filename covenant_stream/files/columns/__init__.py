"""Arrow data. Nothing outside this package and the columnar readers imports pyarrow."""
