"""Files and objects to a `Record`, and arrays back to xarray."""
