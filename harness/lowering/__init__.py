"""Everything that needs torch: the stages, and the references that go into a bundle."""
