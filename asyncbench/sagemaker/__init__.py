"""Everything that creates or reads things in an AWS account."""
