"""The broker's part in moving files to and from storage elements. It moves none itself."""
