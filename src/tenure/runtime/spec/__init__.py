"""What a program declares and which options it runs with. All of it is frozen."""
