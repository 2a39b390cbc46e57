"""Finding what is wrong with a data set: unreadable files, duplicates, leaks between splits and gaps in classes."""
