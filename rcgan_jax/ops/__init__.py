"""Array primitives, including every backend-specific kernel."""
