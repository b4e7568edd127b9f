"""How much moves where, judged by the hour: against the learned week, and in closed hours."""
