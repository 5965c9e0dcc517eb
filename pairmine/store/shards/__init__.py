"""pairmine's own format: uncompressed Arrow IPC shards with checksums, and a manifest."""
