"""The gates: functions from facts to a Decision. Every rule is decided here and nowhere else."""
