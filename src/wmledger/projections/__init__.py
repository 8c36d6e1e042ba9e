"""Pure folds of events: key state, policy, corrections, verdicts and coverage."""
