"""What the suite does besides judging: doctor, compare and vectors."""
