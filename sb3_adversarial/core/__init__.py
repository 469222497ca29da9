"""What every package needs: transitions, spaces, raw coordinates, archives and option checks."""
