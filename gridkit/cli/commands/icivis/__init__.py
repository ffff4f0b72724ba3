"""The Ibercivis commands. The broker refuses any nick but the key's."""
