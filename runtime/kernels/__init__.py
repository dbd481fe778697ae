"""The NumPy kernels: the specification of every operator. The resolver imports each family whole."""
