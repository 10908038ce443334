"""Each library's way to do a row's work, one library a file."""
