"""Takes a call's sparse matrices apart into dense arrays, and puts its sparse results together."""
