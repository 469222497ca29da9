"""All that knows an SB3 model's insides: its buffers, ``locals``, networks and private attributes."""
