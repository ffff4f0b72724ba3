"""The store's rows and their SQL, one module for each subject."""
