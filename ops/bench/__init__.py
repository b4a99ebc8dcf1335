"""Our speed against the tools that researchers use now."""
