"""What a job asks for, what a cluster offers, and whether the one fits the other."""
