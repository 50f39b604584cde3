"""What a hospital enforces: masks, its policy, differential privacy, and the audit log."""
