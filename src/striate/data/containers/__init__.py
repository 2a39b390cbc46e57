"""Files that contain a whole data set, and are unpacked into the cache to be read as a directory."""
