"""The exported reward, its wrappers, and distances between rewards."""
