"""The ranks of a job side by side: their steps, their waits, and who is waited for."""
