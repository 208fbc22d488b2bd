"""Reading a job's logs, however they were pasted, for the lines and clues that matter."""
