"""The site's CEs, and what the grid publishes about them and its data."""
