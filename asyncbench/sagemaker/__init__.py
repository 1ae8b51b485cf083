"""Jobs that create or read things in an AWS account."""
