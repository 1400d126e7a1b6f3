"""What training gives: envelopes for new starts. No calibration episode is seen here."""
