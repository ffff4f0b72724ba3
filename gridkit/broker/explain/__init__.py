"""Why a job matches nothing, and what would make it match."""
