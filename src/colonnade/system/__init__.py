"""What is asked of the machine: files, locks, threads and processes."""
