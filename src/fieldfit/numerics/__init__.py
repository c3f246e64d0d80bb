"""Terms, moments, solvers and integrators. Arrays in, arrays out; time is counted in steps."""
