"""Workers that host an object in this process, in a subprocess or on a Ray cluster."""
