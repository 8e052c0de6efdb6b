"""The shared vocabulary: metrics, records, plans, criteria and the accelerator table."""
