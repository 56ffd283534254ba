"""What clients, stores, the planner and workers say to each other, and its stored form."""
