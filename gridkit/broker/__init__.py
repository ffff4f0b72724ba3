"""The Resource Broker: which compute elements a job may run on, and which of them is best."""
