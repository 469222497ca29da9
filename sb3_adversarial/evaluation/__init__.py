"""Playing episodes, scores, the distance from the demonstrations, and intervals."""
