"""Works out how the expectation files would have to change to fit some runs."""
