"""The store, and everything that is computed from it and shown."""
