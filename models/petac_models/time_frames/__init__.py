"""Dynamic and gated scans: one synthetic CT from the frames that suit the model, and every frame corrected by it."""
