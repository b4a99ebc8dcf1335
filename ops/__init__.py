"""Cluster and service files, and the speed benchmark."""
