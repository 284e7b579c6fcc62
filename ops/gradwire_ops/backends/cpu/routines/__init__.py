"""Native code for the library calls: BLAS, LAPACK, and what does not fit the form of a kernel."""
