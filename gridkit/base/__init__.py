"""What every other package needs: errors, files, locks and settings."""
