"""What every kind of build needs: the toolchain, flags, the cache and running compilers."""
