"""A stand-in for the SageMaker runtime. Shares no protocol code with the client."""
