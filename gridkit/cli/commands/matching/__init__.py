"""The commands that match jobs and evaluate ClassAds."""
