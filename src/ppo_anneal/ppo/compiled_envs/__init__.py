"""Compile a user's `CompiledEnv`, and step its copies.

code_reader   what the methods call and read, as functions that Numba may compile
state         a copy's attributes as one record
self_type     `self` as a Numba type, which points to that record
rng_type      `rng` as a Numba type, which points to a row of `kernels.pcg64`
refusals      code that cannot compile, or that would mean something else, named by its line
integers      errors where a 64-bit integer would differ from Python's
compiler      all of that as one C function, which `kernels.stepping` calls
vec_env       the copies as a `VecEnv`
check         holds the compiled class to the Python one
"""
