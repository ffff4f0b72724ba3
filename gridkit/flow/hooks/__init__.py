"""The administrator's programs: verifiers, assimilators and notifications."""
