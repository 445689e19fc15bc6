"""What every layer uses: errors, argument checks, the values and labels of arrays, and printing."""
