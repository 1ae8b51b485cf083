"""When requests are due and what they carry. No I/O and no clock."""
