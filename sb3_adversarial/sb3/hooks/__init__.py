"""What is attached to a model for the length of one policy update."""
