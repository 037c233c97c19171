# No auxiliary loss.
{}
