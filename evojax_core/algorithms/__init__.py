"""Search methods, one family a file, all on one ask and tell protocol."""
