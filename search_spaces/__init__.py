"""Search spaces: the three papers, and smaller studies for a laptop."""
