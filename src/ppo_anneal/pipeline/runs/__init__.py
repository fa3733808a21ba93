"""Everything between validated settings and the files that hold their results."""
