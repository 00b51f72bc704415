"""Guards vet each action before it is taken, by changing the distribution that it is drawn from."""
