"""Finding the attributes that go with the class, and judging which of them are shortcuts."""
