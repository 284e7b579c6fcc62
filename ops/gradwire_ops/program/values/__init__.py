"""What a program computes with beside tensors, and what can be done to each."""
