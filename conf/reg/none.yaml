# No regulariser.
{}
