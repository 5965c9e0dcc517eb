"""Selection throughput: pairmine's engines and their peers on the same work."""
