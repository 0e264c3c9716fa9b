"""In-place snapshots of the processes of a lockstep game. They never leave this process."""
