"""Jobs, their ids, and running a graph of them on Ray Tune."""
