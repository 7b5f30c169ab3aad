"""The job models: risk at submission, risk from usage, and the evidence for both."""
