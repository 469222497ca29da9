"""The callback, the state of its run, and the files and folders that hold it."""
