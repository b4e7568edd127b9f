"""A fusion server's storage: events, evidence, gaps and the audit trail."""
