"""Active tests, one file each: options in, measurements out."""
